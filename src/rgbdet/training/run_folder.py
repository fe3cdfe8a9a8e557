"""A run's folder: what it was started with, where it has got to, and its weights."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch.optim import Optimizer

from rgbdet.checkpoints.catalogue import sha256_of
from rgbdet.data.datasets.base import Dataset
from rgbdet.errors import InputError, writing
from rgbdet.io.atomic import write_bytes, write_text
from rgbdet.models.system import System
from rgbdet.threads import map_ahead
from rgbdet.training.recipe import RECIPES, Recipe, load_recipe

FORMAT_VERSION = 2


@dataclass
class TrainState:
    """How far a run has got."""

    step: int = 0
    batch_size: int = 1
    """Of those steps. It may be rounded otherwise when the run resumes on other devices."""
    best_score: float = -1.0
    best_summary: dict[str, Any] | None = None


class RunFolder:
    """The files of one run.

    Args:
        path: the folder.
        recipe, start, overrides: the words of the command that trains in it.
    """

    def __init__(
        self,
        path: Path,
        recipe: str | Path = "",
        start: str | Path | None = None,
        overrides: Sequence[str] = (),
    ) -> None:
        self.path = path
        self.best, self.last = path / "best.safetensors", path / "last.safetensors"
        self.recipe, self.tensorboard = path / "recipe.yaml", path / "tensorboard"
        self.labels, self.clicks = path / "labels.json", path / "clicks"
        self._origin, self._state = path / "run.json", path / "resume.safetensors"
        self._overrides = overrides
        kept = [each for each in overrides if not each.startswith("resources")]
        self._command = [str(recipe), str(start or ""), *kept]

    @property
    def has_weights(self) -> bool:
        """A run that failed before it had any may be replaced."""
        return self.best.exists() or self.last.exists()

    def is_resumed_by_command(self) -> bool:
        """Whether the command is the one that began this run, or names the run's own recipe.

        The run then goes on from its stored recipe, even if an upgrade has changed the named recipe or the
        starting model. A user's YAML file may have been edited, so it is always read again.
        """
        name = self._command[0]
        if not (self.has_weights and self._origin.exists()):
            return False
        earlier = self._read_origin()
        if name not in RECIPES:
            return Path(name).resolve() == self.recipe.resolve()
        if "command" in earlier:
            return earlier["command"] == self._command
        # Version 1 did not record the command.
        return name == "finetune" and load_recipe(self.recipe).model_from_start

    def stored_recipe(self) -> Recipe:
        """The run's own recipe, with those of the command's overrides that it does not hold already."""
        # Applying them again would undo what was settled at the start, such as a backbone's revision.
        applied = self._command[2:] if self._read_origin().get("command") == self._command else []
        return load_recipe(self.recipe, [each for each in self._overrides if each not in applied])

    @contextmanager
    def claim(
        self, recipe: Recipe, datasets: dict[str, Dataset | None], start: Path | None
    ) -> Iterator[None]:
        """Holds the folder for a new run or the same one again, and refuses it for any other.

        Args:
            recipe: with its overrides applied.
            datasets: under the keys `training`, `validation` and `mixed`.
            start: the starting model's file, if it was read.
        """
        is_in_use = self.path.is_file() or any(self.path.glob("[!.]*"))
        if is_in_use and not self._origin.exists():
            raise InputError(f"{self.path} is in use and is not a run. Choose a new folder for --out.")
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.path / ".lock").acquire(blocking=False)
            except Timeout:
                raise InputError(
                    f"Another process is training in {self.path}. Stop it, or choose a new --out."
                ) from None
        with lock:
            origin = _describe_data(datasets)
            if not self.is_resumed_by_command():
                origin |= {"command": self._command, "starting model": start and sha256_of(start)}
            if self.has_weights:
                self._refuse_another(recipe, origin)
                origin = self._read_origin() | origin
            else:
                self._state.unlink(missing_ok=True)
            for leftover in self.path.glob(".partial-*"):
                leftover.unlink()
            write_text(self._origin, json.dumps(origin | {"version": FORMAT_VERSION}, indent=1))
            stated = msgspec.to_builtins(recipe)
            write_text(self.recipe, yaml.safe_dump(stated, sort_keys=False, default_flow_style=None))
            yield

    def _read_origin(self) -> dict[str, Any]:
        if not (self._state.exists() and self.recipe.exists()):
            raise InputError(
                f"{self.path} holds a run that cannot be resumed. Choose a new folder for --out."
            )
        try:
            origin = json.loads(self._origin.read_bytes())
            is_newer = origin["version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._origin} is damaged. Choose a new folder for --out.") from None
        if is_newer:
            raise InputError(f"{self.path} is a run in a newer format. Upgrade rgbdet.")
        return origin

    def _refuse_another(self, recipe: Recipe, origin: dict[str, Any]) -> None:
        was = self._read_origin() | msgspec.to_builtins(load_recipe(self.recipe).pin_backbone())
        now = origin | msgspec.to_builtins(recipe)
        if changed := [k for k in now if k not in ("command", "resources") and was.get(k, now[k]) != now[k]]:
            raise InputError(
                f"{self.path} holds another run, which differs in: {', '.join(changed)}. "
                f"To resume it, repeat its command on its data, or give {self.recipe} as the recipe. "
                "Otherwise choose a new folder for --out."
            )

    def save(self, model: System, optimizer: Optimizer | None, state: TrainState) -> None:
        """Everything that resuming needs, in one file, so that its parts cannot fall out of step."""
        tensors = {f"model/{key}": tensor for key, tensor in model.own_state().items()}
        for name, parameter in model.named_parameters():
            moments = optimizer.state.get(parameter, {}) if optimizer else {}
            tensors |= {f"optimizer/{name}/{kind}": tensor for kind, tensor in moments.items()}
        packed = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        write_bytes(self._state, save(packed, {"standing": json.dumps(asdict(state))}))

    def restore(self, model: System, optimizer: Optimizer) -> TrainState:
        """Loads what `save` wrote into the model and the optimiser. A new run starts at step 0."""
        if not self._state.exists():
            return TrainState()
        name_of = {parameter: name for name, parameter in model.named_parameters()}
        names = [name_of[parameter] for group in optimizer.param_groups for parameter in group["params"]]
        weights, moments = {}, defaultdict[int, dict[str, Any]](dict)
        try:
            with safe_open(self._state, framework="pt") as file:
                state = TrainState(**json.loads(file.metadata()["standing"]))
            for key, tensor in load(self._state.read_bytes()).items():
                match key.split("/"):
                    case ["model", name]:
                        weights[name] = tensor
                    case ["optimizer", name, kind]:
                        # Version 1 numbered the parameters, in the optimiser's order.
                        moments[int(name) if name.isdigit() else names.index(name)][kind] = tensor
            if {k: v.shape for k, v in weights.items()} != {k: v.shape for k, v in model.own_state().items()}:
                raise KeyError
        except (SafetensorError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{self._state} is damaged, or {self.recipe} was edited. Start a new run --from {self.last}."
            ) from None
        model.load_state_dict(weights, strict=False)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return state


def _describe_data(datasets: dict[str, Dataset | None]) -> dict[str, Any]:
    """Hashes of each dataset's labels and of its files. They leave out its path, so that it may move."""
    training = datasets["training"]
    described: dict[str, Any] = {"classes": training and list(training.classes)}
    for role, dataset in datasets.items():
        described[f"{role} frames"] = dataset and _hash_labels(dataset.as_stored())
        described[f"{role} files"] = dataset and _hash_files(dataset)
    return described


def _hash_labels(dataset: Dataset) -> str:
    digest = sha256()
    for index, name in enumerate(dataset.names):
        boxes = dataset.boxes(index)
        digest.update(json.dumps([name, boxes.labels, boxes.array.round(3).tolist()]).encode())
    return digest.hexdigest()


def _hash_files(dataset: Dataset) -> str:
    checksums = map_ahead(lambda index: list(map(crc32, dataset.contents(index))), range(len(dataset)))
    return sha256(str(list(checksums)).encode()).hexdigest()
