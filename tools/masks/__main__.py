"""Makes model-labelled objects from the class masks of a dataset's training frames. Repeat it to resume.

python -m tools.masks DATASET NAMES MODEL OUT

DATASET has fine_mask/NAME.png with NYU Depth v2's ids, fine_classes.txt, and boxes of furniture.
NAMES is a JSON file that maps `furniture`, `everyday` and `typed` to classes, and each to NYU's names.
MODEL has a refiner that knows the furniture.

OUT links to DATASET's frames and to the labels of those that are not for training. It gains:

  classes.txt         the furniture, the everyday classes and `object`
  labels/NAME.json    each box also has NYU's `name`, its count of `pixels`, and perhaps `"ignore": true`
  instances/NAME.png  16 bits: 0 for background, k for the k-th box counting from 1, 65535 for unknown
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from rgbdet import Boxes
from rgbdet.data.datasets import open_dataset
from rgbdet.errors import InputError
from rgbdet.io.atomic import write_bytes, write_text
from rgbdet.io.labels import boxes_to_json, format_labels
from rgbdet.progress import track
from tools.masks.furniture import FurnitureFitter
from tools.masks.instances import Instance, find_instances, instance_image
from tools.masks.refining import BoxRefiner
from tools.masks.scene import Scene
from tools.masks.vocabulary import Vocabulary, read_vocabulary

LINKED = ("color", "depth", "camera", "camera.json", "train.txt", "val.txt")


def label_dataset(root: Path, names_file: Path, model: Path, out: Path) -> None:
    dataset = open_dataset(root, "train")
    vocabulary = read_vocabulary(names_file, root / "fine_classes.txt")
    given = [dataset.boxes(index) for index in range(len(dataset))]
    fitter = FurnitureFitter(BoxRefiner(model), given)
    lay_out(root, out, set(dataset.names), vocabulary.classes)
    for index, name in track(enumerate(dataset.names), "Labelling", len(dataset)):
        if not (out / f"labels/{name}.json").exists():
            frame = dataset.frame(index, color=False)
            mask = read_mask(root / f"fine_mask/{name}.png", frame.depth.shape)
            scene = Scene(frame, mask, vocabulary)
            boxes = given[index].relevelled(frame.upright_from_camera)
            write_frame(out, name, scene, vocabulary, list(find_instances(scene, vocabulary, fitter, boxes)))
    print_counts([out / f"labels/{name}.json" for name in dataset.names], vocabulary.classes)


def lay_out(root: Path, out: Path, training_names: set[str], classes: list[str]) -> None:
    if any(out.glob("*")) and not (out / "instances").is_dir():
        raise InputError(f"{out} holds other files. Choose a new folder.")
    for folder in ("instances", "labels"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    other_labels = [path for path in root.glob("labels/*.json") if path.stem not in training_names]
    for path in [*(root / part for part in LINKED), *other_labels]:
        link = out / path.relative_to(root)
        if path.exists() and not link.is_symlink():
            link.symlink_to(path.resolve())
    write_text(out / "classes.txt", "".join(f"{name}\n" for name in classes))


def read_mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    mask = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if mask is None or mask.shape != shape:
        raise InputError(f"{path} is missing, or is not one channel of the depth's size. Copy it again.")
    return mask


def write_frame(
    out: Path, name: str, scene: Scene, vocabulary: Vocabulary, instances: list[Instance]
) -> None:
    boxes = Boxes.from_labels(
        [each.box.array for each in instances],
        [each.label for each in instances],
        upright_from_camera=scene.frame.upright_from_camera,
    )
    record = boxes_to_json(boxes, name, scores=False, corners=False)
    for entry, each in zip(record["boxes"], instances, strict=True):
        fine_name = vocabulary.names[np.bincount(scene.ids[each.pixels]).argmax()]
        entry |= {"name": fine_name, "pixels": len(each.pixels)} | (
            {"ignore": True} if each.is_ignored else {}
        )
    _, png = cv2.imencode(".png", instance_image(scene, vocabulary, instances))
    write_bytes(out / f"instances/{name}.png", png.tobytes())
    # Last, since it marks the frame as done.
    write_text(out / f"labels/{name}.json", format_labels(record))


def print_counts(label_files: list[Path], classes: list[str]) -> None:
    boxes = [box for path in label_files for box in json.loads(path.read_bytes())["boxes"]]
    counts = Counter((box["label"], "ignore" in box) for box in boxes)
    print(f"{'class':16}{'boxes':>6}{'ignored':>9}")
    for label in classes:
        print(f"{label:16}{counts[label, False]:6}{counts[label, True]:9}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for argument in ("dataset", "names", "model", "out"):
        parser.add_argument(argument, type=Path)
    try:
        label_dataset(*vars(parser.parse_args()).values())
    except (InputError, FileNotFoundError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
