"""A recipe: a model and how to train it, from YAML with `key=value` overrides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from math import inf
from pathlib import Path
from typing import Any, Literal

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rgbdet.data.training_frames import AugmentSettings
from rgbdet.errors import InputError
from rgbdet.models.limits import find_excesses
from rgbdet.models.settings import ModelSettings

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}

# What the numbers under each key may be.
_SHARES = r"^(schedule\.|augment\.(scale|degrade\.)|mix\.share)"
_POSITIVE = r"^(epochs|batch_size|learning_rate|clip_norm|validation)|photo_variants|device_batch"


@dataclass
class Schedule:
    """The learning rate's course. Times are shares of the whole run, so `epochs` can change alone."""

    warm_up: float = 0.0
    drops: list[float] = field(default_factory=lambda: [120 / 180, 160 / 180])
    """At each of these the rate falls to a tenth."""
    decay_from: float = 1.0
    """From here it falls in a straight line to nothing."""

    def factor(self, step: int, steps: int) -> float:
        rising = (step + 1) / max(self.warm_up * steps, 1)
        falling = (steps - step) / max((1 - self.decay_from) * steps, 1)
        return min(1, rising, falling) * 0.1 ** sum(step / steps >= drop for drop in self.drops)


@dataclass
class Mix:
    """A second dataset, such as rendered rooms. Only its boxes of the first one's classes count."""

    dataset: str | None = None
    share: float = 0.5
    """Of the samples. An epoch stays as long as it was."""


@dataclass
class Resources:
    """What may change when a run is resumed."""

    device_batch: int | None = None
    """The most frames in one forward pass: 16 on a GPU and 8 on a CPU unless given."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    workers: int | None = None
    """Loading processes: up to 8 for a GPU and none for a CPU unless given."""
    feature_cache_gib: float = 4.0
    save_every_seconds: float = 120.0


@dataclass
class Recipe:
    """The defaults are the DeMF paper's for VoteNet."""

    model: ModelSettings = field(default_factory=ModelSettings)
    model_from_start: bool = False
    """Take `model` from the model that training starts from."""
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    mix: Mix = field(default_factory=Mix)
    epochs: float = 180
    min_steps: int = 0
    """So that a small dataset is seen more often. Setting `epochs` as an override turns this off."""
    batch_size: int = 128
    """Frames a step, over all processes and accumulated passes."""
    learning_rate: float = 0.008
    rate_factors: dict[str, float] = field(default_factory=dict)
    """For the parameters that have one of these among the parts of their name."""
    schedule: Schedule = field(default_factory=Schedule)
    weight_decay: float = 0.01
    clip_norm: float = 10.0
    seed: int = 0
    validations: int = 18
    """How many times the model is scored, evenly spaced and at most once an epoch."""
    validation_frames: int | None = None
    """Score only this many, evenly spaced."""
    resources: Resources = field(default_factory=Resources)


def load_recipe(
    name: str | Path, overrides: Sequence[str] = (), model: ModelSettings | None = None
) -> Recipe:
    """A recipe by name or from a file. `model` replaces its model before the overrides apply."""
    path = RECIPES.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"There is no recipe {name}. Give a YAML file or one of: {', '.join(RECIPES)}.")
    if stray := [override for override in overrides if "=" not in override]:
        raise InputError(f"{stray[0]!r} is not an override. Write key=value, such as learning_rate=0.001.")
    if any(override.startswith("epochs=") for override in overrides):
        overrides = ["min_steps=0", *overrides]
    try:
        stated = yaml.safe_load(path.read_bytes()) or {}
        merged: Any = OmegaConf.merge(OmegaConf.structured(Recipe), stated)
        if model:
            merged.model = model
        merged.merge_with_dotlist(list(overrides))
        recipe = OmegaConf.to_object(merged)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"Recipe {name}, key {error.full_key}: {cause}. docs/recipes.md lists the keys."
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"Recipe {name} {' '.join(overrides)} is not keys with values: {error}.") from None
    except yaml.YAMLError as error:
        raise InputError(
            f"Recipe {name} or an override is not valid YAML: {' '.join(str(error).split())}"
        ) from None
    assert isinstance(recipe, Recipe)
    _check(recipe, name)
    return recipe


def _check(recipe: Recipe, name: str | Path) -> None:
    if excess := next(find_excesses(recipe.model), None):
        raise InputError(f"Recipe {name}: model.{excess}.")
    for key, value in _numbers(asdict(recipe) | {"model": None}):
        allowed, holds = "a number that is not negative", 0 <= value < inf
        if re.search(_SHARES, key):
            allowed, holds = "a share from 0 to 1", 0 <= value <= 1
        elif re.search(_POSITIVE, key):
            allowed, holds = "above 0", 0 < value < inf
        if not holds:
            raise InputError(f"Recipe {name}: {key} must be {allowed}, not {value}.")


def _numbers(value: Any, key: str = "") -> Iterator[tuple[str, float]]:
    """Every number in a recipe, with its dotted key."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _numbers(item, f"{key}.{inner}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, key)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield key, value
