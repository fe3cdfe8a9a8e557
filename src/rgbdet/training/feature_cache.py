"""Keeps the frozen image layers' output for each photo, so that they run once and not once an epoch."""

import logging
from math import inf

import torch
from torch import Tensor

from rgbdet.data.sample import padded_size
from rgbdet.data.training_frames import NO_PHOTO, SampleKey, TrainingFrames
from rgbdet.geometry.batch import Batch
from rgbdet.models.image.stream import FrozenBackbone, ImageStream
from rgbdet.models.system import System

logger = logging.getLogger(__name__)

# No step has run when the cache is sized, so the rest is left for activations and the optimiser.
_MAX_SHARE_OF_FREE_MEMORY = 0.5


class FeatureCache:
    """Holds half-precision maps on the model's device. Each photo is run alone, as it is in detection."""

    def __init__(self, stream: ImageStream, pad_to: int, gib: float = inf) -> None:
        """`pad_to` is the multiple of pixels that photos are padded to, and `gib` the most to keep."""
        self._stream, self._pad_to, self._bytes_left = stream, pad_to, gib * 2**30
        self._keeps_maps = True
        self._known: dict[SampleKey, tuple[list[Tensor], Tensor | None]] = {}

    @classmethod
    def if_it_fits(
        cls, model: System, frames: TrainingFrames, first: Batch, gib: float
    ) -> "FeatureCache | None":
        """A cache, if the photos repeat and all their maps would fit; otherwise None.

        A 2D detector's boxes always fit, and are kept even where its maps are not. Maps that a public
        backbone keeps on disk are read from there, whatever their size.

        Args:
            model: its image stream is the one to cache.
            frames: gives the number of distinct photos.
            first: a typical batch on the device, by which the maps' size is estimated.
            gib: the most to keep. On a GPU, the free memory limits it too.
        """
        trains_backbone = model.is_2d and model.settings.stores_backbone
        if model.image is None or trains_backbone or frames.settings.rescale_photo:
            return None
        if isinstance(model.image, FrozenBackbone) and model.image.store:
            return cls(model.image, frames.inputs.pad_to, 0)
        free = _free_gib(first.images.device)
        limit = min(gib, _MAX_SHARE_OF_FREE_MEMORY * free)
        cache = cls(model.image, frames.inputs.pad_to, limit)
        photos = len(frames.dataset) * frames.settings.photo_variants
        maps, found = cache._compute(first, 0)
        needed = photos * sum(level.nbytes for level in maps) / 2**30
        if needed > limit:
            cache._keeps_maps = False
            why = f"To keep them, set resources.feature_cache_gib={needed + 0.5:.0f}"
            if needed > _MAX_SHARE_OF_FREE_MEMORY * free:
                why = f"They would take {needed:.1f} GiB of the {free:.1f} that the GPU has free."
            logger.info("Image features are computed each step. %s", why)
        return cache if needed <= limit or found is not None else None

    def attach(self, batch: Batch, keys: list[SampleKey]) -> Batch:
        """The batch with its `frozen_maps` and `found_2d` filled in. `keys` identify its photos."""
        maps, found = zip(*(self._recall(batch, *each) for each in enumerate(keys)), strict=True)
        return batch._replace(
            frozen_maps=[_padded_stack(level) for level in zip(*maps, strict=True)],
            found_2d=None if found[0] is None else torch.cat(found),
        )

    def _recall(self, batch: Batch, index: int, photo: SampleKey) -> tuple[list[Tensor], Tensor | None]:
        """Photos beyond the budget, such as a second dataset's, are computed each time."""
        photo = SampleKey(0, NO_PHOTO) if photo.variant == NO_PHOTO else photo
        if photo in self._known:
            return self._known[photo]
        computed = self._compute(batch, index)
        if (size := sum(level.nbytes for level in computed[0])) <= self._bytes_left:
            self._known[photo] = computed
            self._bytes_left -= size
        return computed

    @torch.no_grad()
    def _compute(self, batch: Batch, index: int) -> tuple[list[Tensor], Tensor | None]:
        """(H, W, C) maps, and any 2D boxes."""
        size = batch.image_sizes[index]
        width, height = padded_size(size.tolist(), self._pad_to)
        image = batch.images[index, None, :, :height, :width]
        maps, found = self._stream.frozen(image, size[None])
        return [level[0].permute(1, 2, 0).half().contiguous() for level in maps if self._keeps_maps], found


def _free_gib(device: torch.device) -> float:
    return torch.cuda.mem_get_info(device)[0] / 2**30 if device.type == "cuda" else inf


def _padded_stack(maps: tuple[Tensor, ...]) -> Tensor:
    height, width, channels = (max(sides) for sides in zip(*(each.shape for each in maps), strict=True))
    device = maps[0].device
    dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
    stacked = torch.zeros(len(maps), height, width, channels, dtype=dtype, device=device)
    for slot, each in zip(stacked, maps, strict=True):
        slot[: each.shape[0], : each.shape[1]] = each
    return stacked.permute(0, 3, 1, 2)
