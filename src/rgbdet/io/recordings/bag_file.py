"""The messages of a ROS 1 or ROS 2 bag, through rosbags."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rgbdet.io.reading import decoding, missing_extra

_CURE = "Copy it again, or repair it with `rosbag reindex`, `ros2 bag reindex` or `mcap recover`"


class Message(NamedTuple):
    topic: str
    recorded: int
    """When the recorder received it, in nanoseconds."""
    content: Any


class BagFile:
    """An open bag."""

    def __init__(self, reader: Any, is_ros1: bool) -> None:
        from rosbags.typesys import Stores, get_typestore

        self._reader, self._is_ros1 = reader, is_ros1
        self._types = get_typestore(Stores.EMPTY) if is_ros1 else _ros2_types()
        self.topics: dict[str, str] = {
            each.topic: each.msgtype.rpartition("/")[2] for each in reader.connections if each.msgcount
        }
        """The message type of each that has any."""

    def count(self, topics: Collection[str]) -> int:
        return sum(each.msgcount for each in self._reader.connections if each.topic in topics)

    def messages(self, topics: Collection[str], start: int | None = None) -> Iterator[Message]:
        from rosbags.typesys import get_types_from_msg

        connections = [each for each in self._reader.connections if each.topic in topics]
        deserialize = self._types.deserialize_ros1 if self._is_ros1 else self._types.deserialize_cdr
        with decoding("a bag", _CURE):
            for each in connections:
                # RealSense Viewer has images of its own under the standard name.
                if self._is_ros1 and each.msgtype not in self._types.fielddefs:
                    self._types.register(get_types_from_msg(each.msgdef.data, each.msgtype))
            for connection, recorded, data in (
                self._reader.messages(connections, start) if connections else ()
            ):
                yield Message(connection.topic, recorded, deserialize(data, connection.msgtype))

    def first(self, topic: str) -> Any:
        """The content of the topic's first message, or None."""
        return next((message.content for message in self.messages([topic])), None)


@cache
def _ros2_types() -> Any:
    """Making these takes longer than reading many frames."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_HUMBLE)


@contextmanager
def open_bag_file(path: Path) -> Iterator[BagFile]:
    try:
        from rosbags import rosbag1, rosbag2
    except ImportError as error:
        raise missing_extra("Reading bags", "ros") from error
    is_ros1 = not path.is_dir() and path.suffix.lower() in (".bag", ".active")
    with decoding("a bag", _CURE):
        reader = (rosbag1.Reader if is_ros1 else rosbag2.Reader)(path)
        reader.open()
        # A bag holds the definitions of its own messages, so damage can also show as a missing field.
        with closing(reader):
            yield BagFile(reader, is_ros1)
