"""Gives a model a new refiner, trained alone.

python tools/train_refiner.py MODEL OUT.safetensors DATASET[:SHARE] ... [--steps N] [--device D]

`rgbdet train` also trains one, but on few frames a step. Here each box of a step comes from another frame.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.native import save_model
from rgbdet.data.datasets import open_dataset
from rgbdet.data.training_frames import TrainingFrames
from rgbdet.geometry.batch import Batch, GroundTruth, InputSettings
from rgbdet.models.build import build_model
from rgbdet.models.heads.refiner import Refiner, shaken
from rgbdet.models.settings import RefinerSettings
from rgbdet.progress import track
from rgbdet.training.recipe import Schedule, load_recipe

FRAMES, RATE = 128, 0.003
SCHEDULE = Schedule(warm_up=0.02, drops=[], decay_from=0.3)
FEWEST_SAMPLES, MOST_BOXES = 5000, 16
STRAY_SHARE = 0.25
"""Of the boxes, which are put on any point of the frame, so that it learns what is not an object."""


def load(folder: str, inputs: InputSettings) -> tuple[Tensor, Tensor, Tensor]:
    """Clouds, boxes and labels of frames with the bundled recipe's faults. A small dataset is repeated."""
    dataset = open_dataset(folder, "train")
    frames = TrainingFrames(dataset, inputs, replace(load_recipe("bundled").augment, scale=0.08), "unused")
    count = max(len(dataset), FEWEST_SAMPLES)
    clouds, boxes = torch.empty(count, inputs.points, 4), torch.zeros(count, MOST_BOXES, 7)
    labels = torch.full((count, MOST_BOXES), -1)
    for index in track(range(count), f"Reading {folder}", count):
        batch: Batch = frames[[index]][0]
        kept = min(MOST_BOXES, batch.truth.labels.shape[1])
        clouds[index], boxes[index, :kept] = batch.points[0], batch.truth.boxes[0, :kept]
        labels[index, :kept] = batch.truth.labels[0, :kept]
    return clouds, boxes, labels


def chances(labels: Tensor) -> Tensor:
    """Of drawing each box. Rare classes get more than their part."""
    weights = labels[labels >= 0].bincount().rsqrt()[labels] * (labels >= 0)
    return weights / weights.sum()


def train(refiner: Refiner, parts: list[tuple[tuple[Tensor, ...], float]], steps: int) -> None:
    device = refiner.correction.weight.device
    clouds, boxes, labels = (
        torch.cat(each).to(device) for each in zip(*(part for part, _ in parts), strict=True)
    )
    odds = torch.cat([share * chances(part[2]) for part, share in parts]).flatten().to(device)
    optimizer = torch.optim.AdamW(refiner.train().parameters(), weight_decay=0.05, fused=True)
    draws = odds.multinomial(steps * FRAMES, replacement=True).view(steps, FRAMES)
    for step, drawn in enumerate(track(draws, "Training", steps)):
        frame, nth = drawn // MOST_BOXES, drawn % MOST_BOXES
        cloud, start, label = clouds[frame], shaken(boxes[frame, nth, None]), labels[frame, nth, None]
        strays = int(STRAY_SHARE * FRAMES)
        start[:strays, 0, :2] = cloud[:strays, step % cloud.shape[1], :2]
        with torch.autocast(device.type, torch.bfloat16):
            refined = refiner(start, label, cloud)
        terms = refiner.losses(refined, GroundTruth(boxes[frame], labels[frame], boxes[frame, :, :4]))
        optimizer.param_groups[0]["lr"] = RATE * SCHEDULE.factor(step, steps)
        optimizer.zero_grad()
        sum(terms.values()).backward()
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    stored = read_model(arguments.model)
    model = build_model(replace(stored.settings, refiner=RefinerSettings()), stored.classes)
    first_stage = {key: value for key, value in stored.build().own_state().items() if "refiner." not in key}
    model.load_state_dict(first_stage, strict=False)
    named = (text.partition(":") for text in arguments.datasets)
    parts = [(load(folder, stored.settings.inputs), float(share or 1)) for folder, _, share in named]
    train(model.refiner.to(arguments.device), parts, arguments.steps)
    save_model(model.cpu(), arguments.out)


if __name__ == "__main__":
    main()
