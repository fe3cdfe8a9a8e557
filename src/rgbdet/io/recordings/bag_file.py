"""The messages of a ROS 1 or ROS 2 bag, through rosbags."""

import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from rgbdet.errors import InputError
from rgbdet.io.reading import decoding, missing_extra

_CURE = "Copy it again, or repair it with `rosbag reindex`, `ros2 bag reindex` or `mcap recover`"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_MESSAGE_BYTES = 2**30  # Far above any image, and a bound on what a damaged header can ask for.
_IMAGE, _REALSENSE_IMAGE = "sensor_msgs/msg/Image", "realsense_msgs/msg/Image"
# What rosbags says of a sound file in a form that it does not read.
_UNSUPPORTED = re.compile("not supported|Unsupported|Profile is not ros2|^'(json|protobuf|flatbuffer)")


class Message(NamedTuple):
    """A deserialised message with its topic."""

    topic: str
    recorded: int
    """When the recorder received it, in nanoseconds."""
    content: Any


class BagFile:
    """An open bag."""

    def __init__(self, reader: Any, is_ros1: bool) -> None:
        from rosbags.typesys import Stores, get_typestore

        self._reader, self._is_ros1 = reader, is_ros1
        self._types: Any = get_typestore(Stores.EMPTY) if is_ros1 else _ros2_types()
        self.topics: dict[str, str] = {
            each.topic: each.msgtype.rpartition("/")[2] for each in reader.connections if each.msgcount
        }
        """The message type of each that has any."""

    def count(self, topics: Collection[str]) -> int:
        """Returns the number of messages on these topics."""
        return sum(each.msgcount for each in self._reader.connections if each.topic in topics)

    def messages(self, topics: Collection[str], start: int | None = None) -> Iterator[Message]:
        """Yields these topics' messages in the order of recording, from `start` in nanoseconds."""
        from rosbags.typesys import get_types_from_msg

        connections = [each for each in self._reader.connections if each.topic in topics]
        with decoding("a bag", _CURE):
            for each in connections:
                if self._is_ros1 and each.msgtype not in self._types.fielddefs:
                    self._types.register(get_types_from_msg(each.msgdef.data, each.msgtype))
                    if each.msgtype == _IMAGE:
                        extended = f"{_IMAGE} image\nfloat32 depth_units"
                        self._types.register(get_types_from_msg(extended, _REALSENSE_IMAGE))
            for connection, recorded, data in (
                self._reader.messages(connections, start) if connections else ()
            ):
                yield Message(connection.topic, recorded, self._deserialize(data, connection.msgtype))

    def _deserialize(self, data: bytes, kind: str) -> Any:
        from rosbags.serde import SerdeError

        if not self._is_ros1:
            # RealSense's SDK 2.58 compresses each message, and writes no metadata that would say so.
            if data[:4] == _ZSTD_MAGIC and zstandard.frame_content_size(data) <= _MAX_MESSAGE_BYTES:
                data = zstandard.decompress(data, max_output_size=_MAX_MESSAGE_BYTES)
            return self._types.deserialize_cdr(data, kind)
        try:
            return self._types.deserialize_ros1(data, kind)
        except (SerdeError, AssertionError):  # Older versions of rosbags assert the length.
            if kind != _IMAGE:
                raise
        # Since 2021 RealSense's SDK appends the depth unit to each image, which its definition leaves out.
        return self._types.deserialize_ros1(data, _REALSENSE_IMAGE).image

    def first(self, topic: str) -> Any:
        """Returns the content of the topic's first message, or None."""
        return next((message.content for message in self.messages([topic])), None)


@cache
def _ros2_types() -> Any:
    """Cached, because building the types takes longer than reading many frames."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_HUMBLE)


@contextmanager
def open_bag_file(path: Path) -> Iterator[BagFile]:
    """Opens a .bag, .db3 or .mcap file, or a ROS 2 bag's folder. Failures become `InputError`."""
    try:
        from rosbags import rosbag1, rosbag2
    except ImportError as error:
        raise missing_extra("Reading bags", "ros") from error
    is_ros1 = not path.is_dir() and path.suffix.lower() in (".bag", ".active")
    with decoding("a bag", _CURE):
        try:
            reader = (rosbag1.Reader if is_ros1 else rosbag2.Reader)(path)
            reader.open()
        except (rosbag1.ReaderError, rosbag2.ReaderError, KeyError) as error:
            if not _UNSUPPORTED.search(str(error)):
                raise
            raise InputError(
                f"It is a kind of bag that is not read ({str(error).partition(';')[0].rstrip('.')}). Give a "
                "ROS 1 .bag, or a ROS 2 bag of CDR messages in SQLite or MCAP."
            ) from error
        # A bag holds the definitions of its own messages, so damage can also show as a missing field.
        with closing(reader):
            yield BagFile(reader, is_ros1)
