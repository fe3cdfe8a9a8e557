"""A ROS 2 node (Humble or later) that publishes a room's objects. Tested only against a mock of ROS.

    python examples/ros2_node.py --ros-args -p world_frame:=map \\
        -r depth:=/camera/camera/aligned_depth_to_color/image_raw \\
        -r color:=/camera/camera/color/image_raw -r camera_info:=/camera/camera/color/camera_info

Depth must be aligned to colour, and the world frame must have z up. Two topics of
vision_msgs/Detection3DArray are published in that frame: `objects` is the room, and `detections` is each
frame's boxes. An object has the same id in both.
"""

from math import cos, sin

import numpy as np
import rclpy
from message_filters import ApproximateTimeSynchronizer, Subscriber
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from tf2_ros import Buffer, TransformException, TransformListener
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose

from rgbdet import Boxes, Detector, Frame, InputError, Room
from rgbdet.geometry.merging import in_world
from rgbdet.geometry.trajectory import poses_from_rows
from rgbdet.io.recordings.ros_messages import camera_of, color_of, depth_of, row_of


class RoomNode(Node):
    def __init__(self) -> None:
        super().__init__("rgbdet")
        self.world_frame = self.declare_parameter("world_frame", "map").value
        self.detector, self.room = Detector.load(), Room(up=(0, 0, 1))
        self.outputs = {
            name: self.create_publisher(Detection3DArray, name, 1) for name in ("detections", "objects")
        }
        self.transforms = Buffer()
        # On a node and a thread of its own, it keeps up while a frame is being detected.
        self.listener = TransformListener(self.transforms, Node("rgbdet_tf"), spin_thread=True)
        topics = {"depth": Image, "color": Image, "camera_info": CameraInfo}
        inputs = [
            Subscriber(self, kind, name, qos_profile=qos_profile_sensor_data) for name, kind in topics.items()
        ]
        self.synchronizer = ApproximateTimeSynchronizer(inputs, queue_size=5, slop=0.02)
        self.synchronizer.registerCallback(self.detect)

    def detect(self, depth: Image, color: Image, info: CameraInfo) -> None:
        try:
            taken, patience = Time.from_msg(depth.header.stamp), Duration(seconds=0.2)
            link = self.transforms.lookup_transform(self.world_frame, depth.header.frame_id, taken, patience)
            (pose,) = poses_from_rows(np.array([row_of(link.transform)]))
            frame = Frame(depth_of(depth), color_of(color), camera_of(info), pose=pose, world=self.room.world)
        except (TransformException, InputError) as error:
            self.get_logger().warning(str(error), throttle_duration_sec=5)
            return
        boxes = self.room.add(frame, self.detector(frame))
        self.publish("detections", in_world(boxes, pose, np.eye(3)), depth)
        self.publish("objects", self.room.objects().boxes, depth)

    def publish(self, topic: str, boxes: Boxes, depth: Image) -> None:
        message = Detection3DArray()
        message.header.stamp, message.header.frame_id = depth.header.stamp, self.world_frame
        for box in boxes:
            result = ObjectHypothesisWithPose()
            result.hypothesis.class_id, result.hypothesis.score = box.label, box.score
            detection = Detection3D(header=message.header, id=str(box.id), results=[result])
            center, size = detection.bbox.center, detection.bbox.size
            center.position.x, center.position.y, center.position.z = box.center
            center.orientation.z, center.orientation.w = sin(box.yaw / 2), cos(box.yaw / 2)
            size.x, size.y, size.z = box.size
            result.pose.pose = center
            message.detections.append(detection)
        self.outputs[topic].publish(message)


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(RoomNode())
