"""A recipe: a model and how to train it, from YAML with `key=value` overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, field
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rgbdet.data.training_frames import AugmentSettings
from rgbdet.errors import InputError
from rgbdet.models.image.backbone import pinned_name
from rgbdet.models.settings.architectures import AnyModelSettings, ModelSettings, VoteNetSettings
from rgbdet.models.settings.migration import architecture_of, is_whole, migrate
from rgbdet.schema import Count, Natural, NonNegative, Positive, Settings, Share, parse

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}


class Schedule(Settings):
    """Warm-up, step decay and linear decay. Times are shares of the run, so `epochs` can change alone."""

    warm_up: Share = 0.0
    """The learning rate rises linearly over this first share of the run."""
    drops: list[Share] = field(default_factory=lambda: [120 / 180, 160 / 180])
    """At each of these the learning rate falls to a tenth."""
    decay_from: Share = 1.0
    """From this share of the run, the learning rate falls linearly to zero."""

    def factor(self, step: int, steps: int) -> float:
        """What the learning rate is multiplied by at `step`, counted from 0, of a run of `steps`."""
        rising = (step + 1) / max(self.warm_up * steps, 1)
        falling = (steps - step) / max((1 - self.decay_from) * steps, 1)
        return min(1, rising, falling) * 0.1 ** sum(step / steps >= drop for drop in self.drops)


class Mix(Settings):
    """A second dataset, such as rendered rooms. Only its boxes of the first one's classes count."""

    dataset: str | None = None
    """Its folder, or null for none."""
    share: Share = 0.5
    """The share of the samples that come from it. An epoch stays as long as it was."""
    photo_variants: Count | None = None
    """Give each of its photos only so many changed variants, to save computing a large dataset's features."""


class Resources(Settings):
    """What may change when a run is resumed."""

    device_batch: Count | None = None
    """The most frames in one forward pass: 16 on a GPU and 8 on a CPU unless given."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """The type of the learnt layers. `auto` is bfloat16 where the device has it."""
    workers: Natural | None = None
    """Loading processes: up to 8 for a GPU and none for a CPU unless given."""
    feature_cache_gib: NonNegative = 4.0
    """A frozen image stream's output is kept on the device if all of it fits in this many GiB."""
    feature_folder: str | None = None
    """Keeps a public backbone's features on disk, where other runs find them too."""
    save_every_seconds: NonNegative = 120.0
    """How often the state for resuming is saved."""


class Recipe(Settings):
    """The defaults are the DeMF paper's for VoteNet."""

    model: AnyModelSettings = field(default_factory=VoteNetSettings)
    """The network. Its `architecture` decides which other keys it has."""
    model_from_start: bool = False
    """Take `model` from the model that training starts from, and apply this recipe's `model` keys to it."""
    keep_classes: bool = False
    """The result has the starting model's classes as well as the dataset's."""
    whole_model: bool = False
    """With `keep_classes`, train the network even of a model that can be taught while that stays frozen."""
    parts_from: dict[str, str] = field(default_factory=dict)
    """For parts of the model, such as `backbone`, a model or run whose weights that part starts from."""
    freeze: list[str] = field(default_factory=list)
    """The names of parts of the model that are not trained, such as `backbone` or `down.0`."""
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    """Random changes to the training frames."""
    mix: Mix = field(default_factory=Mix)
    """A second dataset to draw samples from."""
    epochs: Positive = 180
    """Passes over the training frames."""
    min_steps: Natural = 0
    """Train for at least this many steps. Setting `epochs` as an override turns this off."""
    batch_size: Count = 128
    """Frames a step, over all processes and with gradient accumulation."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """With `muon`, AdamW trains only the parameters that are not hidden layers' weights."""
    learning_rate: Annotated[float, Meta(gt=0, le=1e38)] = 0.008
    """The peak learning rate, for either optimiser."""
    rate_factors: dict[str, NonNegative] = field(default_factory=dict)
    """Scales the learning rate of parameters by a part of their name, such as `{fusion: 0.05}`."""
    schedule: Schedule = field(default_factory=Schedule)
    """How the learning rate changes over the run."""
    weight_decay: NonNegative = 0.01
    """Decoupled weight decay, for either optimiser."""
    clip_norm: Positive = 10.0
    """The gradient is clipped to this norm."""
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    """Decides the first weights, the order of frames, augmentation and dropout."""
    validations: Count = 18
    """How many times the model is scored, evenly spaced and at most once an epoch."""
    validation_frames: Annotated[int, Meta(ge=1)] | None = None
    """Score only this many validation frames, evenly spaced."""
    resources: Resources = field(default_factory=Resources)
    """Memory, precision and processes. Only these may change when a run is resumed."""

    def pin_backbone(self) -> "Recipe":
        """Fixes the revision of a backbone that the model file will only name, and gives this recipe."""
        if self.model.image and not self.model.stores_backbone:
            self.model.image.backbone = pinned_name(self.model.image.backbone)
        return self


def load_recipe(
    name: str | Path, overrides: Sequence[str] = (), model: ModelSettings | None = None
) -> Recipe:
    """Reads and checks a recipe.

    Args:
        name: one of `RECIPES`, or a YAML file.
        overrides: such as `model.fusion.layers=2`.
        model: replaces the recipe's model before the overrides apply.
    """
    path = RECIPES.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"There is no recipe {name}. Give a YAML file or one of: {', '.join(RECIPES)}.")
    if stray := [override for override in overrides if "=" not in override]:
        raise InputError(f"{stray[0]!r} is not an override. Write key=value, such as learning_rate=0.001.")
    if any(override.startswith("epochs=") for override in overrides):
        overrides = ["min_steps=0", *overrides]
    try:
        merged: Any = _with_defaults(_read_keys(path), model)
        merged.merge_with_dotlist(list(overrides))
        # YAML reads a folder's name like 2024 as a number.
        for key in ("mix.dataset", "resources.feature_folder"):
            if type(folder := OmegaConf.select(merged, key)) in (int, float):
                OmegaConf.update(merged, key, str(folder))
        return parse(OmegaConf.to_container(merged, resolve=True), Recipe)
    except (InputError, OmegaConfBaseException) as error:
        cause = f"{getattr(error, 'full_key', None) or ''} {error}".splitlines()[0].strip()
        raise InputError(f"Recipe {name}: {cause}. docs/settings.md lists all the keys.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Recipe {name} {' '.join(overrides)} is not keys with values: {error}.") from None
    except yaml.YAMLError as error:
        raise InputError(
            f"Recipe {name} or an override is not valid YAML: {' '.join(str(error).split())}"
        ) from None


def _read_keys(path: Path) -> Any:
    """The keys that a recipe's file states, merged over those of the built-in recipe that it `extends`."""
    stated = yaml.safe_load(path.read_bytes()) or {}
    if (base := stated.pop("extends", None)) is None:
        return stated
    if str(base) not in RECIPES:
        raise InputError(f"extends must be one of {', '.join(RECIPES)}")
    return OmegaConf.to_container(OmegaConf.merge(_read_keys(RECIPES[base]), stated))


def _with_defaults(stated: dict[str, Any], model: ModelSettings | None) -> Any:
    """Every key of the recipe, so that an override can change a part of a default list or group."""
    changes = stated.pop("model", {})
    # Keys that change the starting model cannot be checked until that model is known.
    is_partial = stated.get("model_from_start") and not is_whole(changes)
    if model is None:
        changes = migrate({} if is_partial else changes)
        kind = architecture_of(changes)
        # A guided model's class has no whole default, since it needs one of two detectors.
        defaults = {
            each.name: each.default_factory() if each.default is msgspec.NODEFAULT else each.default  # type: ignore[misc]
            for each in msgspec.structs.fields(kind)
        }
    else:
        defaults, changes = msgspec.to_builtins(model), changes if is_partial else {}
    whole = msgspec.to_builtins(Recipe()) | {"model": msgspec.to_builtins(defaults)}
    return OmegaConf.merge(whole, stated | {"model": changes})
