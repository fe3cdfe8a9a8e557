"""A public backbone's output on disk, so that several runs, and a resumed one, compute it only once."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from rgbdet.io.atomic import write_bytes
from rgbdet.models.settings.parts import ImageSettings


class FeatureStore:
    """A folder with a file for each photo. Its name is a hash of the pixels and of the backbone."""

    def __init__(self, folder: Path, settings: ImageSettings) -> None:
        self._folder, self._backbone = folder, (settings.backbone, settings.stages, settings.caffe)

    def maps(self, image: Tensor, size: Tensor, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
        """One photo's (1, C, h, w) maps, in half precision's values. A missing or damaged file is remade.

        Args:
            image: (1, 3, H, W) padded RGB bytes.
            size: (2,) the photo's own width and height.
            compute: runs the backbone on it.
        """
        digest = sha256(repr((self._backbone, tuple(image.shape), size.tolist())).encode())
        digest.update(image.permute(0, 2, 3, 1).contiguous().cpu().numpy().data)
        path = self._folder / f"{digest.hexdigest()[:32]}.safetensors"
        try:
            stored = load_file(path)
        except (OSError, SafetensorError):
            levels = (level[0].permute(1, 2, 0).half().contiguous().cpu() for level in compute())
            stored = {str(number): level for number, level in enumerate(levels)}
            write_bytes(path, save(stored))
        return [stored[str(n)].to(image.device).float().permute(2, 0, 1)[None] for n in range(len(stored))]
