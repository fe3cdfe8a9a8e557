"""How long `rgbdet detect` takes as a whole process, and what its outputs cost.

python benchmarks/detect.py DATASET [--model NAME|FILE]
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import median_seconds, yardstick_seconds

from rgbdet import Boxes, Detector, Frame
from rgbdet.io.folders import find_frames
from rgbdet.io.labels import boxes_to_json, read_predictions
from rgbdet.viz.page import frame_page
from rgbdet.viz.pictures import draw_boxes


def process_seconds(*arguments: object, repeats: int) -> float:
    command = [sys.executable, *map(str, arguments)]
    return median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats)


def show(what: str, seconds: float) -> None:
    print(f"{what:<48}{seconds * 1000:9.0f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a folder of frames with photos and camera files")
    parser.add_argument("--model")
    parser.add_argument("--frames", type=int, default=40, help="how many make the folder")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    found, repeats = find_frames(options.dataset)[: options.frames], options.repeats
    first = found[0]
    detect = ["-m", "rgbdet", "detect", *(["--model", options.model] if options.model else [])]
    one_frame = [*detect, first.depth, "--color", first.color, "--camera", first.camera]

    with TemporaryDirectory() as temporary:
        folder, out = Path(temporary, "frames"), Path(temporary, "out")
        for files in found:
            for kind, path in {"depth": files.depth, "color": files.color, "camera": files.camera}.items():
                (folder / kind).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, folder / kind / f"{files.name}{path.suffix}")

        show("yardstick", yardstick_seconds())
        show("rgbdet --help", process_seconds("-m", "rgbdet", "--help", repeats=repeats))
        show("import torch", process_seconds("-c", "import torch", repeats=repeats))
        show("detect, one frame", process_seconds(*one_frame, repeats=repeats))
        show("detect, one frame, --out", process_seconds(*one_frame, "--out", out / "one", repeats=repeats))
        show(f"detect, {len(found)} frames", process_seconds(*detect, folder, repeats=1))
        show(
            f"detect, {len(found)} frames, --out",
            process_seconds(*detect, folder, "--out", out / "all", repeats=1),
        )

        frame = Frame.read(first.depth, first.color, first.camera)
        boxes = Detector.load(options.model)(frame)
        show("a picture, saved", median_seconds(lambda: draw_boxes(frame, {"": boxes}, out / "picture.png")))
        show("a page", median_seconds(lambda: frame_page(frame, boxes)))

        many = boxes_to_json(
            Boxes.from_labels(np.random.default_rng(0).uniform(0.1, 3, (1000, 7)), ["bed"] * 1000)
        )
        line, predictions = json.dumps(many)[1:], out / "predictions.jsonl"
        predictions.write_text("".join(f'{{"frame": "{index}", {line}\n' for index in range(425)))
        show(
            "reading 425 lines of 1,000 boxes", median_seconds(lambda: read_predictions(predictions), repeats)
        )


if __name__ == "__main__":
    main()
