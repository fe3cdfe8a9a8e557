"""The labelled objects of a dataset, each with its name and the cues that the naming layer reads."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rgbdet.data.sample import collate
from rgbdet.data.training_frames import SampleKey, TrainingFrames
from rgbdet.io.atomic import write_bytes
from rgbdet.io.class_names import plain_name
from rgbdet.models.dense.naming import pool_cues
from rgbdet.progress import track
from rgbdet.training.feature_cache import FeatureCache

_POINTS, _MIN_POINTS = 3000, 3
"""Drawn from a frame, and the fewest on an object: 300 pixels of 640 x 480, which is about one seed's."""
_FRAMES_A_FILE = 200


class Objects(NamedTuple):
    """N views of objects."""

    names: np.ndarray
    cues: np.ndarray
    """(N, C + 5) from `pool_cues`, over each one's true mask."""
    photos: np.ndarray
    """(N, 2) the frame and the variant of its photo."""

    @classmethod
    def concatenate(cls, parts: Sequence["Objects"]) -> "Objects":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, mask: np.ndarray) -> "Objects":
        return Objects(*(column[mask] for column in self))


def read_objects(
    frames: TrainingFrames, keys: Sequence[SampleKey], cache: FeatureCache, folder: Path
) -> Objects:
    """The objects in the photos of `keys`. They are kept in `folder`, where a later call finds them."""
    parts = []
    for start in track(range(0, len(keys), _FRAMES_A_FILE), "Pooling", -(-len(keys) // _FRAMES_A_FILE)):
        some = keys[start : start + _FRAMES_A_FILE]
        path = folder / f"{some[0].frame}.{some[0].variant}-{some[-1].frame}.{some[-1].variant}.npz"
        if not path.exists():
            objects = Objects.concatenate([_in_photo(frames, key, cache) for key in some])
            content = io.BytesIO()
            np.savez(content, **objects._asdict())
            write_bytes(path, content.getvalue())
        with np.load(path) as stored:
            parts.append(Objects(**stored))
    return Objects.concatenate(parts)


def _in_photo(frames: TrainingFrames, key: SampleKey, cache: FeatureCache) -> Objects:
    sample = frames.view(key, _POINTS, np.random.default_rng(key))
    batch = cache.attach(collate([sample], frames.inputs.pad_to), [key])
    assert batch.truth is not None
    members = torch.from_numpy(sample.owners() == np.arange(batch.truth.labels.shape[1])[:, None])
    is_on_any = members.any(0) | (torch.arange(_POINTS) == 0)
    cues, _ = pool_cues(
        batch, batch.points[:, is_on_any, :3], members[None, :, is_on_any].float(), batch.truth.boxes
    )
    dataset, index = frames.source(key.frame)
    entries = json.loads((dataset.root / "labels" / f"{dataset.names[index]}.json").read_bytes())["boxes"]
    names = {entry.get("id", number): entry["name"] for number, entry in enumerate(entries, 1)}
    rows = np.flatnonzero(members.sum(1) >= _MIN_POINTS)
    own = np.array([plain_name(names[sample.box_ids[row]]) for row in rows], dtype=str)
    return Objects(own, cues[0, rows].half().numpy(), np.tile(key, (len(rows), 1)))
