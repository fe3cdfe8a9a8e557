"""examples/ros2_node.py, run against stand-ins for ROS's modules."""

import runpy
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace as Message
from unittest.mock import MagicMock

import numpy as np
from scipy.spatial.transform import Rotation

from rgbdet import Detector, box_iou
from tests.walks import CAMERA, FURNITURE, camera_pose, cast_depth, true_boxes

MODULES = """rclpy rclpy.duration rclpy.node rclpy.qos rclpy.time
message_filters tf2_ros sensor_msgs.msg vision_msgs.msg"""


def start_node(monkeypatch):
    """Returns the node, and the messages that it publishes, by topic."""
    published, modules = defaultdict(list), {name: MagicMock() for name in MODULES.split()}

    class Node:
        def __init__(self, name):
            self.declare_parameter = lambda name, default: Message(value=default)
            self.create_publisher = lambda kind, topic, depth: Message(publish=published[topic].append)

    modules["rclpy.node"].Node, modules["tf2_ros"].TransformException = Node, LookupError
    vision = modules["vision_msgs.msg"]
    vision.Detection3DArray = lambda: Message(header=Message(), detections=[])
    vision.Detection3D = lambda **fields: Message(bbox=MagicMock(), **fields)
    vision.ObjectHypothesisWithPose = MagicMock
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/ros2_node.py"))["RoomNode"](), published


def send(node, pose):
    size, header = {"width": CAMERA.width, "height": CAMERA.height}, Message(stamp=0, frame_id="camera")
    depth, color = (
        Message(header=header, encoding=encoding, data=image.tobytes(), is_bigendian=False, **size)
        for encoding, image in (
            ("16UC1", cast_depth(pose).astype(np.uint16)),
            ("rgb8", np.zeros((CAMERA.height, CAMERA.width, 3), np.uint8)),
        )
    )
    roi = Message(x_offset=0, y_offset=0, width=0, height=0)
    info = Message(k=CAMERA.matrix.ravel(), d=[], p=[], distortion_model="plumb_bob", roi=roi, **size)
    link = node.transforms.lookup_transform.return_value.transform
    link.translation.x, link.translation.y, link.translation.z = pose[:3, 3]
    link.rotation = Message(**dict(zip("xyzw", Rotation.from_matrix(pose[:3, :3]).as_quat(), strict=True)))
    node.detect(depth, color, info)


def test_a_frames_boxes_and_the_rooms_objects_have_the_same_ids(monkeypatch):
    def detect(frame):
        return true_boxes(frame.pose, frame.upright_from_camera)

    monkeypatch.setattr(Detector, "load", lambda: detect)
    node, published = start_node(monkeypatch)
    for heading in range(0, 360, 30):
        send(node, camera_pose(heading))

    def ids(message):
        return {each.results[0].hypothesis.class_id: each.id for each in message.detections}

    room = published["objects"][-1]
    assert len(set(ids(room).values())) == len(room.detections) > 1
    assert sum(len(message.detections) for message in published["detections"]) > len(room.detections)
    for message in published["detections"]:
        assert ids(message).items() <= ids(room).items()
    for each in (*room.detections, *published["detections"][0].detections):
        place, rotation, size = each.bbox.center.position, each.bbox.center.orientation, each.bbox.size
        box = [place.x, place.y, place.z, size.x, size.y, size.z, 2 * np.arctan2(rotation.z, rotation.w)]
        true = FURNITURE.array[FURNITURE.labels.index(each.results[0].hypothesis.class_id)]
        assert box_iou(box, true) > 0.95
