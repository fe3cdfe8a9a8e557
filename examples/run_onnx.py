"""Runs a file from `rgbdet export` with only NumPy and ONNX Runtime.

python examples/run_onnx.py MODEL.onnx FRAME.npz

The .npz holds the file's four inputs: depth, color, intrinsics and up.
"""

import json
import sys

import numpy as np
import onnxruntime


def main(model_path, frame_path):
    session = onnxruntime.InferenceSession(model_path, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    classes, min_score = json.loads(metadata["classes"]), float(metadata["default_min_score"])

    frame = np.load(frame_path)
    inputs = {name: frame[name].astype(np.float32) for name in ("depth", "intrinsics", "up")}
    boxes, scores, labels, upright_from_camera = session.run(None, {**inputs, "color": frame["color"]})

    for box, score, label in zip(boxes, scores, labels, strict=True):
        if score >= min_score:
            x, y, z = upright_from_camera.T @ box[:3]
            size = " x ".join(f"{side:.2f}" for side in box[3:6])
            print(
                f"{classes[label]} {score:.2f}: {size} m, at {x:.2f}, {y:.2f}, {z:.2f} in the camera's frame"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
