"""A run's folder: what it was started with, where it has got to, and its weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch.optim import Optimizer

from rgbdet.checkpoints.catalogue import FORMER_BUNDLED, sha256_of
from rgbdet.data.datasets.base import Dataset
from rgbdet.errors import InputError, writing
from rgbdet.io.atomic import write_bytes, write_text
from rgbdet.models.system import System
from rgbdet.training.recipe import Recipe, load_recipe

FORMAT_VERSION = 1


@dataclass
class TrainState:
    step: int = 0
    batch_size: int = 1
    """Of those steps. It may be rounded otherwise when the run resumes on other devices."""
    best_score: float = -1.0
    best_summary: dict[str, Any] | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last = path / "best.safetensors", path / "last.safetensors"
        self.tensorboard = path / "tensorboard"
        self._recipe, self._origin, self._state = (
            path / "recipe.yaml",
            path / "run.json",
            path / "resume.safetensors",
        )

    def former_bundled_start(self) -> str | None:
        """The hash of the earlier release's bundled model that this run began from, if it did.

        That file is gone, so `last` stands in for it when the run resumes.
        """
        with suppress(OSError, ValueError, KeyError, TypeError):
            began_from = json.loads(self._origin.read_bytes())["starting model"]
            return began_from if began_from in FORMER_BUNDLED and self.last.exists() else None
        return None

    @contextmanager
    def claim(
        self, recipe: Recipe, dataset: Dataset, start: Path | None, mixed_in: Dataset | None = None
    ) -> Iterator[None]:
        """Holds the folder for a new run or the same one again, and refuses it for any other."""
        origin = {
            "version": FORMAT_VERSION,
            "classes": list(dataset.classes),
            "training frames": _fingerprint(dataset),
            "mixed frames": mixed_in and _fingerprint(mixed_in),
            "starting model": (start == self.last and self.former_bundled_start())
            or (start and sha256_of(start)),
        }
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
            # A run that failed before it had any weights may be replaced.
            if self.best.exists() or self.last.exists():
                self._refuse_another(recipe, origin)
            else:
                self._state.unlink(missing_ok=True)
            for leftover in self.path.glob(".partial-*"):
                leftover.unlink()
            write_text(self._origin, json.dumps(origin, indent=1))
            write_text(self._recipe, yaml.safe_dump(asdict(recipe), sort_keys=False, default_flow_style=None))
            yield

    def _refuse_another(self, recipe: Recipe, origin: dict[str, Any]) -> None:
        if not (self._state.exists() and self._recipe.exists()):
            raise InputError(
                f"{self.path} holds a run that cannot be resumed. Choose a new folder for --out."
            )
        try:
            earlier = json.loads(self._origin.read_bytes())
            is_newer = earlier["version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._origin} is damaged. Choose a new folder for --out.") from None
        if is_newer:
            raise InputError(f"{self.path} is a run in a newer format. Upgrade rgbdet.")
        was, now = earlier | asdict(load_recipe(self._recipe)), origin | asdict(recipe)
        if changed := [
            key for key in now if key not in ("version", "resources") and was.get(key) != now[key]
        ]:
            raise InputError(
                f"{self.path} holds another run, which differs in: {', '.join(changed)}. "
                f"To resume it, repeat its command or give {self._recipe} as the recipe. "
                "Otherwise choose a new folder for --out."
            )

    def save(self, model: System, optimizer: Optimizer, standing: TrainState) -> None:
        """Everything that resuming needs, in one file, so that its parts cannot fall out of step."""
        tensors = {f"model/{key}": tensor for key, tensor in model.own_state().items()}
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
        packed = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        write_bytes(self._state, save(packed, {"standing": json.dumps(asdict(standing))}))

    def restore(self, model: System, optimizer: Optimizer) -> TrainState:
        if not self._state.exists():
            return TrainState()
        damaged = InputError(f"{self._state} is damaged. Start a new run --from {self.last}.")
        try:
            with safe_open(self._state, framework="pt") as file:
                standing = TrainState(**json.loads(file.metadata()["standing"]))
        except (SafetensorError, ValueError, KeyError, TypeError):
            raise damaged from None
        weights, moments = {}, dict[int, dict[str, Any]]()
        for key, tensor in load(self._state.read_bytes()).items():
            match key.split("/"):
                case ["model", name]:
                    weights[name] = tensor
                case ["optimizer", index, name]:
                    moments.setdefault(int(index), {})[name] = tensor
        if weights.keys() != model.own_state().keys():
            raise damaged
        model.load_state_dict(weights, strict=False)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return standing


def _fingerprint(dataset: Dataset) -> str:
    """Of the frames' names and labels, and not of their path, so that a dataset may move."""
    digest = sha256()
    for index, name in enumerate(dataset.names):
        boxes = dataset.boxes(index)
        digest.update(json.dumps([name, boxes.labels, boxes.array.round(3).tolist()]).encode())
    return digest.hexdigest()
