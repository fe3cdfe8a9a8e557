"""Sets of occupied voxels, and the tables that say which of them are neighbours."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, TypeVar

import torch
from torch import Tensor

from rgbdet.ops.indexed import find_keys

Made = TypeVar("Made")

# A voxel's key packs its scene, x, y and z into one int64, so that a step to a neighbour is one addition.
_BITS = 18
_ORIGIN = 1 << (_BITS - 1)
MAX_SCENES = (1 << (63 - 3 * _BITS)) - 1
REACH = _ORIGIN - 4096
"""Coordinates lie within this many voxels of the origin. The margin keeps a step from carrying over."""


def _pack(scene: Any, x: Any, y: Any, z: Any) -> Any:
    return (((scene << _BITS) + x << _BITS) + y << _BITS) + z


def keys_of(scene: Tensor, cells: Tensor) -> Tensor:
    """The keys of (..., 3) integer coordinates, given scenes that broadcast."""
    return _pack(scene.long(), *(cells.long() + _ORIGIN).unbind(-1))


def floored(keys: Tensor, stride: int) -> Tensor:
    """Rounds keys down to those of the enclosing cells of this stride."""
    return keys & ~_pack(0, stride - 1, stride - 1, stride - 1)


def kernel_offsets(size: int) -> list[tuple[int, ...]]:
    """A cubic kernel's (x, y, z) offsets, x fastest. An odd kernel is centred; an even one starts at 0."""
    first = -(size // 2) if size % 2 else 0
    return [offset[::-1] for offset in product(range(first, first + size), repeat=3)]


@lru_cache(maxsize=256)
def kernel_steps(size: int, spacing: int, device: torch.device) -> Tensor:
    """(size ** 3,) what each offset adds to a key."""
    with torch.inference_mode(False):
        return torch.tensor([spacing * _pack(0, *offset) for offset in kernel_offsets(size)], device=device)


class Neighbours:
    """A kernel map. `inputs` is (K, outputs): the input row that each output reads at each offset, or -1."""

    def __init__(self, input_keys: Tensor, output_keys: Tensor, steps: Tensor) -> None:
        self._reversed = (output_keys, input_keys, steps)
        self.inputs = find_keys(input_keys, output_keys, steps)

    @cached_property
    def outputs(self) -> Tensor:
        """(K, inputs): the reverse map, for gradients."""
        output_keys, input_keys, steps = self._reversed
        return find_keys(output_keys, input_keys, -steps)


class Voxels:
    """The occupied cells of a batch, sorted by scene, x, y and z. Each table is made once and kept.

    Coordinates count the finest voxels, name a cell's lowest corner, and are multiples of `stride`, which is
    a power of two.
    """

    def __init__(self, keys: Tensor, stride: int, scene_count: int) -> None:
        """`keys` are distinct and rising."""
        if stride < 1 or stride & (stride - 1) or scene_count > MAX_SCENES:
            raise ValueError(
                f"a stride is a power of two and a batch has at most {MAX_SCENES} scenes, "
                f"unlike {stride} and {scene_count}"
            )
        self.keys, self.stride, self.scene_count = keys, stride, scene_count
        self._kept: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def scenes(self) -> Tensor:
        """(N,) each voxel's index in the batch."""
        return self.keys >> 3 * _BITS

    @property
    def cells(self) -> Tensor:
        """(N, 3) x, y and z."""
        fields = torch.stack([self.keys >> 2 * _BITS, self.keys >> _BITS, self.keys], dim=1)
        return (fields & (1 << _BITS) - 1) - _ORIGIN

    @cached_property
    def counts(self) -> list[int]:
        """Rows in each scene."""
        if self.scene_count == 1:
            return [len(self)]
        scenes = torch.arange(self.scene_count + 1, device=self.keys.device)
        return torch.searchsorted(self.scenes, scenes).diff().tolist()

    def padded(self, rows: Tensor) -> Tensor:
        """(N, ...) rows as (scenes, the most in a scene, ...), filled up with zeros."""
        longest = max(self.counts)
        if min(self.counts) < longest:
            scenes = self.scenes
            place = torch.arange(len(self), device=rows.device) - torch.searchsorted(scenes, scenes)
            blank = rows.new_zeros(self.scene_count * longest, *rows.shape[1:])
            rows = blank.index_copy_(0, scenes * longest + place, rows)
        return rows.unflatten(0, (self.scene_count, longest))

    def convolution_map(self, size: int, stride: int) -> tuple["Voxels", Neighbours]:
        """The output voxels and kernel map of a convolution or pooling with this kernel size and stride."""
        out = self if stride == 1 else self._once(stride, lambda: self._coarser(self.stride * stride))
        steps = kernel_steps(size, self.stride, self.keys.device)
        return out, self._once((size, stride), lambda: Neighbours(self.keys, out.keys, steps))

    def transposed_map(self, size: int) -> tuple["Voxels", Neighbours]:
        """The same for a generative transposed convolution, which halves the stride."""
        steps = kernel_steps(size, self.stride // 2, self.keys.device)
        reached = (self.keys[:, None] + steps).flatten()
        # With a size of 2 no voxels share a child, so the host need not wait to hear how many there are.
        keys = reached.sort().values if size == 2 else reached.unique()
        out = Voxels(keys, self.stride // 2, self.scene_count)
        return out, Neighbours(self.keys, out.keys, -steps)

    def _coarser(self, stride: int) -> "Voxels":
        return Voxels(floored(self.keys, stride).unique(), stride, self.scene_count)

    def _once(self, name: object, make: Callable[[], Made]) -> Made:
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]
