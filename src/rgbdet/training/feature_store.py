"""A public backbone's output on disk, so that several runs, and a resumed one, compute it only once."""

from hashlib import sha256
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from rgbdet.io.atomic import write_bytes
from rgbdet.models.settings.parts import ImageSettings


class FeatureStore:
    """A folder with a file for each photo. Its name is a hash of the pixels and of the backbone."""

    def __init__(self, folder: Path, settings: ImageSettings) -> None:
        self._folder, self._backbone = folder, (settings.backbone, settings.stages, settings.caffe)

    def path_of(self, image: Tensor, size: Tensor) -> Path:
        """Where the maps of a padded (1, 3, H, W) image, of a (2,) width and height, are kept."""
        digest = sha256(repr((self._backbone, tuple(image.shape), size.tolist())).encode())
        digest.update(image.permute(0, 2, 3, 1).contiguous().cpu().numpy().data)
        return self._folder / f"{digest.hexdigest()[:32]}.safetensors"


def read_maps(path: Path, device: torch.device) -> list[Tensor] | None:
    """What `write_maps` wrote, or None if the file is missing or damaged."""
    try:
        stored = load_file(path)
    except (OSError, SafetensorError):
        return None
    return [stored[str(level)].to(device) for level in range(len(stored))]


def write_maps(path: Path, maps: list[Tensor]) -> None:
    """Saves one photo's (H, W, C) maps."""
    write_bytes(path, save({str(level): each.cpu() for level, each in enumerate(maps)}))
