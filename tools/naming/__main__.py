"""Gives a trained dense-votenet its naming layer, as OUT/last.safetensors. Repeat the command to resume it.

LABELS is the dataset of `python -m tools.masks`, and ROOMS that of `python -m tools.scenes dataset`. NAMES is
the former's names file, whose `typed` classes are left out with their synonyms. The layer depends on MODEL's
image backbone and on nothing else of it, so with the same OUT another model takes seconds.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.native import save_model
from rgbdet.data.datasets import open_dataset
from rgbdet.data.training_frames import SampleKey, TrainingFrames
from rgbdet.io.class_names import plain_name
from rgbdet.models.dense.naming import SHAPE_CUES
from rgbdet.models.image.stream import keep_features
from rgbdet.models.settings.architectures import DenseVoteNetSettings
from rgbdet.models.settings.parts import NamingSettings
from rgbdet.models.text import name_vectors
from rgbdet.training.feature_cache import FeatureCache
from rgbdet.training.recipe import load_recipe
from tools.masks.vocabulary import OBJECT, held_out_names
from tools.naming.fitting import fit_naming
from tools.naming.objects import read_objects

_VARIANTS = 2
"""Of each real photo: itself, and one that is mirrored and smaller."""


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "labels", "rooms", "out"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--names", type=Path, required=True)
    parser.add_argument("--recipe", required=True, help="the model's, for its photos and its selection")
    parser.add_argument("--features", type=Path, help="its resources.feature_folder, which holds their maps")
    parser.add_argument("--room-count", type=int, default=2000, help="how many rendered frames to use")
    options = parser.parse_args(arguments)

    stored, recipe = read_model(options.model), load_recipe(options.recipe)
    settings, model = stored.settings, stored.build()
    if (
        not isinstance(settings, DenseVoteNetSettings)
        or settings.taught
        or not (settings.image and model.image)
    ):
        parser.error(f"{options.model} is not a dense-votenet with an image backbone and no taught classes.")
    labels, rooms = (open_dataset(root, "train") for root in (options.labels, options.rooms))
    frames = TrainingFrames(labels, settings.inputs, recipe.augment, "required", recipe.seed, rooms)
    keep_features(model, options.features)
    cache = FeatureCache(model.image, settings.inputs.pad_to, 0)
    real_keys = [SampleKey(index, variant) for index in range(len(labels)) for variant in range(_VARIANTS)]
    room_keys = [SampleKey(len(labels) + index, 1) for index in range(min(len(rooms), options.room_count))]
    left_out = [OBJECT, *map(plain_name, held_out_names(options.names))]
    objects = (read_objects(frames, keys, cache, options.out / "objects") for keys in (real_keys, room_keys))
    naming = fit_naming(*(each.select(~np.isin(each.names, left_out)) for each in objects), name_vectors)

    sizes = NamingSettings(len(naming.mean) - SHAPE_CUES, len(naming.known), len(naming.known_texts))
    tensors = stored.tensors | naming.state_dict(prefix="naming.")
    # No weight depends on the selection, so it can be chosen after training.
    settings = structs.replace(settings, naming=sizes, selection=recipe.model.selection)
    named = replace(stored, settings=settings, tensors=tensors)
    save_model(named.build(), options.out / "last.safetensors")
    print(options.out / "last.safetensors")


if __name__ == "__main__":
    main()
