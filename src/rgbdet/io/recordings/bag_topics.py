"""Chooses a bag's depth and colour topics, and finds their cameras."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rgbdet.errors import InputError
from rgbdet.geometry.camera import Camera
from rgbdet.io.reading import error_context
from rgbdet.io.recordings.bag_file import BagFile
from rgbdet.io.recordings.index import Topics
from rgbdet.io.recordings.realsense import stream_camera, stream_of
from rgbdet.io.recordings.ros_messages import camera_of, encoding_of, holds_color, holds_depth

_TRANSPORT = re.compile(r"/compressed(Depth)?$")
_REGISTERED = re.compile(r"depth_to_(color|rgb)|depth_registered")
_NOT_DEPTH = re.compile(r"(?i)(?<![a-z])(ir|infra(red)?|confidence|disparity|thermal)(?![a-z])")


def choose_images(bag: BagFile, wanted: Topics) -> dict[str, Any]:
    """Returns the depth topic and then any colour topic, each with its first message.

    Raises:
        InputError: if no topic or several fit, and `wanted` does not settle it.
    """
    kinds = ("Image", "CompressedImage")
    images = {topic: bag.first(topic) for topic, kind in sorted(bag.topics.items()) if kind in kinds}
    images = {topic: first for topic, first in images.items() if first is not None}

    def listing(topics: list[str]) -> str:
        return ", ".join(f"{topic} ({encoding_of(images[topic])})" for topic in topics)

    def settle(option: str, given: str | None, found: list[str]) -> list[str]:
        if given is not None:
            found = [topic for topic in images if topic.strip("/") == given.strip("/")]
            if not found:
                raise InputError(
                    f"It has no images on {option} {given}. It has them on: {listing([*images])}."
                )
        if len(found) > 1:
            raise InputError(f"Several topics fit, so choose one with {option}: {listing(found)}.")
        return found

    if not images:
        others = ", ".join(f"{topic} ({kind})" for topic, kind in sorted(bag.topics.items()))
        raise InputError(f"It holds no images, only: {others or 'nothing'}. Record a depth image topic.")
    # One stream is often recorded both raw and compressed.
    streams = [topic for topic in images if not (_TRANSPORT.search(topic) and _base(topic) in images)]
    depths = [each for each in streams if holds_depth(images[each]) and not _NOT_DEPTH.search(each)]
    depths = _prefer(depths, lambda topic: "depth" in topic.lower())
    if len(set(map(_device, depths))) == 1:
        depths = _prefer(depths, _REGISTERED.search)
    if not (depths := settle("--depth-topic", wanted.depth, depths)):
        raise InputError(f"No topic looks like depth. Choose one with --depth-topic: {listing([*images])}.")

    colors = [each for each in streams if holds_color(images[each]) and each != depths[0]]
    colors = [each for each in colors if "depth" not in each.removeprefix(_device(depths[0])).lower()]
    # A RealSense D415 or D405 can also give its left infrared imager in colour.
    colors = _prefer(colors, lambda topic: not _NOT_DEPTH.search(topic))
    colors = _prefer(colors, lambda topic: topic.startswith(_device(depths[0])))
    colors = _prefer(colors, lambda topic: images[topic].header.frame_id == images[depths[0]].header.frame_id)
    colors = [] if (wanted.color or "").lower() == "none" else settle("--color-topic", wanted.color, colors)
    return {topic: images[topic] for topic in depths + colors}


def is_registered(depth_topic: str) -> bool:
    """Whether the topic's name says that the depth is aligned to the colour camera."""
    return _REGISTERED.search(depth_topic) is not None


def camera_beside(bag: BagFile, topic: str) -> Camera | None:
    """Returns the camera of an image topic, from the first `camera_info` in its namespace, or None."""
    if stream := stream_of(topic):
        with error_context(stream):
            camera = stream_camera(bag, stream)
        return camera and replace(camera, source=stream)
    sibling = re.sub(r"[^/]*$", "camera_info", _base(topic), count=1)
    if (info := bag.first(sibling)) is None:
        return None
    with error_context(sibling):
        camera = camera_of(info, rectified="rect" in _base(topic).rpartition("/")[2])
    return replace(camera, source=sibling)


def _base(topic: str) -> str:
    return _TRANSPORT.sub("", topic)


def _device(depth_topic: str) -> str:
    """Returns the camera's namespace: the part of the topic before the last name with `depth` in it."""
    found = re.match(r"(?i)(.*/)[^/]*depth", _base(depth_topic))
    return found[1] if found else depth_topic


def _prefer(topics: list[str], test: Callable[[str], object]) -> list[str]:
    """Returns the topics that pass the test, or all of them if none does."""
    return list(filter(test, topics)) or topics
