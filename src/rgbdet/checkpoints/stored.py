"""A model as read from a file, before it is built."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from rgbdet.errors import InputError
from rgbdet.models.build import build_model
from rgbdet.models.settings import ModelSettings
from rgbdet.models.system import System


@dataclass(frozen=True)
class StoredModel:
    path: Path
    settings: ModelSettings
    classes: tuple[str, ...]
    tensors: dict[str, Tensor]

    def build(self) -> System:
        """The model, ready to detect."""
        return self._filled(build_model(self.settings, self.classes), self.tensors)

    def build_without_image(self) -> System:
        """The model less its image stream, which then takes no photo."""
        tensors = {key: tensor for key, tensor in self.tensors.items() if not key.startswith("image.")}
        return self._filled(build_model(self.settings, self.classes, with_image=False), tensors)

    def _filled(self, model: System, tensors: dict[str, Tensor]) -> System:
        wanted = model.own_state()
        faults = {
            "missing": {
                key for key in wanted.keys() - tensors.keys() if not key.endswith("num_batches_tracked")
            },
            "left over": tensors.keys() - wanted.keys(),
            "of another shape": {
                key for key in wanted.keys() & tensors.keys() if wanted[key].shape != tensors[key].shape
            },
            "not finite": {key for key, tensor in tensors.items() if not tensor.isfinite().all()},
        }
        refuse_faults(self.path, faults)
        model.load_state_dict(tensors, strict=False)
        return model.eval()


def refuse_faults(path: Path, faults: Mapping[str, Collection[str]]) -> None:
    """Names the tensors that have each fault, if there are any."""
    found = [
        f"{len(keys)} {fault}: {', '.join(sorted(keys)[:12])}{', ...' if len(keys) > 12 else ''}"
        for fault, keys in faults.items()
        if keys
    ]
    if found:
        raise InputError(
            f"The tensors of {path} do not fit its model ({'; '.join(found)}). Use an unaltered checkpoint."
        )
