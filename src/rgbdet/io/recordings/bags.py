"""ROS 1 and ROS 2 bags as recordings. One pass indexes their times and poses; images are fetched later."""

import logging
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.camera import Camera
from rgbdet.io.reading import error_context
from rgbdet.io.recordings.bag_file import BagFile, Message, open_bag_file
from rgbdet.io.recordings.bag_topics import camera_beside, choose_images, is_registered
from rgbdet.io.recordings.index import (
    BAG_PARTS,
    UNPAIRED,
    DecodedFrame,
    Decoder,
    RecordingIndex,
    Topics,
    no_poses,
    pair_in_time,
    with_units,
)
from rgbdet.io.recordings.realsense import depth_units, stream_extrinsics, stream_of
from rgbdet.io.recordings.ros_messages import color_of, depth_of, stamp_of
from rgbdet.io.recordings.tf_tree import TfTree, frame_name
from rgbdet.progress import track

log = logging.getLogger(__name__)

_SEEK_DISTANCE_NS = 2 * 10**9
"""Seeking decompresses a chunk again, so for a message nearer than this it is quicker to read on."""
_RECENT_MESSAGES = 8
"""Messages kept in memory, since a photo may be recorded a few messages before its depth image."""
_ROS_UNITS_PER_METRE = 1000.0


class _Stream(NamedTuple):
    """One image topic, with the recorder's times in nanoseconds and the headers' in seconds."""

    topic: str
    recorded: "array[int]"
    taken: "array[float]"


def open_bag(path: Path, given: Camera | None, wanted: Topics) -> RecordingIndex:
    """Indexes a bag's frames and poses in one pass.

    Args:
        path: a bag's file or folder.
        given: a camera that replaces the bag's own.
        wanted: the topics and the world frame that the user chose.
    """
    with open_bag_file(path) as bag:
        firsts = choose_images(bag, wanted)
        topics, frames = list(firsts), [frame_name(first.header.frame_id) for first in firsts.values()]
        tree = TfTree(frames)
        streams, fault = _index(bag, topics, tree)
        times = np.array(streams[0].taken)
        camera, has_photos = _camera_rig(bag, topics, frames, tree, times, given)
        realsense, recorded = stream_of(topics[0]), np.array(streams[0].recorded)
        units = depth_units(bag, realsense, recorded) if realsense else np.zeros(len(times))
    streams = streams[: 1 + has_photos]
    partners = pair_in_time(np.array(streams[1].taken if has_photos else ()), times)
    if has_photos and (partners < 0).all():
        # The two sensors stamp by different clocks, so only the recorder's times can be compared.
        partners = pair_in_time(np.array(streams[1].recorded) * 1e-9, recorded * 1e-9)
    if (world := tree.world_of(frames[0], wanted.world_frame)) is None:
        poses = no_poses(len(times))
        reason = f"/tf does not link {frames[0] or 'the camera'} to a world frame"
        reason = "RealSense's SDK records none" if realsense else reason
    else:
        poses, reason = tree.poses(world, frames[0], times), f"/tf has none in {world} near its time"
    log.info(
        "Depth from %s, photos from %s, poses in %s.",
        topics[0],
        topics[1] if has_photos else "no topic",
        world or "no frame",
    )

    def decode(index: int, messages: list[Any]) -> DecodedFrame:
        depth, photo = depth_of(messages[0]), color_of(messages[1]) if messages[1:] else None
        per_metre = float(f"{1 / units[index]:.6g}") if units[index] > 0 else _ROS_UNITS_PER_METRE
        notes = (UNPAIRED,) * (has_photos and photo is None)
        return DecodedFrame(depth, photo, with_units(camera, per_metre), notes=notes)

    def decoders(indices: Sequence[int], _photos: bool) -> Iterator[Decoder]:
        with error_context(path), open_bag_file(path) as bag:
            cursor = _Cursor(bag, [stream.topic for stream in streams])
            for index in indices:
                places = [index, int(partners[index])] if partners[index] >= 0 else [index]
                yield partial(decode, index, cursor.fetch(list(zip(streams, places, strict=False))))

    names = [f"{index:06}" for index in range(len(times))]
    files = [file for file in path.iterdir() if file.name.endswith(BAG_PARTS)] if path.is_dir() else []
    return RecordingIndex(names, decoders, poses, lambda _: reason, times, files=files, fault=fault)


def _index(bag: BagFile, topics: list[str], tree: TfTree) -> tuple[list[_Stream], str | None]:
    """Reads the images' times, and /tf into `tree`. Also returns the error, if damage ended that early."""
    streams = {topic: _Stream(topic, array("q"), array("d")) for topic in topics}
    links = [topic for topic, kind in bag.topics.items() if kind.lower() == "tfmessage"]
    # Several robots in one bag each have a tree in their own namespace, with the same names in it.
    own = [link for link in links if topics[0].lstrip("/").startswith(link.lstrip("/").rpartition("tf")[0])]
    read, fault = [*topics, *(own or links)], None
    try:
        for message in track(bag.messages(read), "Indexing", bag.count(read)):
            if stream := streams.get(message.topic):
                stream.recorded.append(message.recorded)
                stream.taken.append(_capture_time(message))
            else:
                tree.add(message.content, static=message.topic.endswith("static"))
    except InputError as error:
        if not streams[topics[0]].taken:
            raise
        fault = str(error)
    return list(streams.values()), fault


def _capture_time(message: Message) -> float:
    """Returns the header's time in seconds, or the recorder's if the publisher left it at zero."""
    return stamp_of(message.content) or message.recorded * 1e-9


def _camera_rig(
    bag: BagFile, topics: list[str], frames: list[str], tree: TfTree, times: np.ndarray, given: Camera | None
) -> tuple[Camera, bool]:
    """Returns the depth camera, with any separate colour camera, and whether the photos can be used."""
    viewer = [stream for topic in topics if (stream := stream_of(topic))]
    is_one_view = not viewer and (len(set(frames)) == 1 or is_registered(topics[0]))
    second = camera_beside(bag, topics[1]) if topics[1:] and not (given and is_one_view) else None
    camera = given or camera_beside(bag, topics[0]) or (second if is_one_view else None)
    if camera is None:
        raise InputError(f"It has no camera_info beside {topics[0]}. Give --camera FILE or fx,fy,cx,cy.")
    if not topics[1:] or camera.color_camera is not None:
        return camera, len(topics) > 1
    if is_one_view:
        is_same = second is None or replace(camera, depth_units_per_metre=None) == second
        return camera if is_same else replace(camera, color_camera=second, color_from_depth=np.eye(4)), True

    color_from_depth = no_poses(1)
    if len(viewer) == 2:
        to_depth, to_color = (stream_extrinsics(bag, stream) for stream in viewer)
        color_from_depth[0] = to_color @ np.linalg.inv(to_depth)
    elif tree.are_linked(*frames):
        # The link is fixed, so any of a few times at which it is known will do.
        color_from_depth = tree.poses(frames[1], frames[0], times[:: 1 + len(times) // 10])
    known = color_from_depth[np.isfinite(color_from_depth).all(axis=(1, 2))]
    if second is None or not len(known):
        log.warning(
            "The photos on %s are left out: they are another camera's than the depth, and the bag lacks "
            "its %s. Record that too, or depth that is aligned to colour.",
            topics[1],
            "camera_info" if second is None else "transform",
        )
        return camera, False
    return replace(camera, color_camera=second, color_from_depth=known[0]), True


class _Cursor:
    """Fetches images by reading forward. It seeks only when they lie behind or far ahead."""

    def __init__(self, bag: BagFile, topics: list[str]) -> None:
        self._bag, self._topics = bag, topics
        self._ahead: Iterator[Message] = iter(())
        self._recent: deque[Message] = deque(maxlen=_RECENT_MESSAGES)

    def fetch(self, places: list[tuple[_Stream, int]]) -> list[Any]:
        keys = [(stream.recorded[index], stream.topic, stream.taken[index]) for stream, index in places]
        found = {key: self._find(key) for key in sorted(keys)}
        return [found[key] for key in keys]

    def _find(self, key: tuple[int, str, float]) -> Any:
        def fits(message: Message) -> bool:
            return (message.recorded, message.topic, _capture_time(message)) == key

        if found := next(filter(fits, self._recent), None):
            return found.content
        is_near = bool(self._recent) and 0 <= key[0] - self._recent[-1].recorded < _SEEK_DISTANCE_NS
        for seek in (False, True) if is_near else (True,):
            if seek:
                self._ahead = self._bag.messages(self._topics, start=key[0])
            for message in self._ahead:
                self._recent.append(message)
                if fits(message):
                    return message.content
                if message.recorded > key[0] + _SEEK_DISTANCE_NS:
                    break
        raise InputError("The bag changed while it was being read. Run this again when recording has ended.")
