"""What each of a model's numbers may be. The upper ends are far above any use, and stop absurd ones."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rgbdet.models.settings import ModelSettings

_LONGEST_LIST = 32

# By the last part of a setting's name.
_RANGES = {
    name: limits
    for names, limits in {
        "points": (0, 4_000_000),
        "image_limits pad_to": (1, 8192),
        "count candidates level_boxes positives proposals examples queries": (1, 65_536),
        "width widths seed_width fusion_width hidden": (1, 16_384),
        "neighbours": (1, 1024),
        "layers blocks heads samples": (1, 256),
        "encoder_layers levels pyramid_level": (0, 256),
        "stages": (-256, 256),
        "radius voxel_size color_scale anchor_size": (1e-4, 10_000),
        "dropout hidden_share max_overlap min_objectness min_score default_min_score": (0, 1),
    }.items()
    for name in names.split()
}
_ANY_OTHER = (0, 2**31)


def find_excesses(settings: ModelSettings) -> Iterator[str]:
    return _excesses(asdict(settings), "")


def _excesses(value: Any, key: str) -> Iterator[str]:
    name = key.rpartition(".")[2]
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _excesses(item, f"{key}.{inner}".lstrip("."))
    elif isinstance(value, list) and name in _RANGES:
        if len(value) > _LONGEST_LIST or not (value or name == "levels"):
            yield f"{key} needs from 1 to {_LONGEST_LIST} entries"
        for item in value[:_LONGEST_LIST]:
            yield from _excesses(item, key)
    elif isinstance(value, int | float):
        low, high = _RANGES.get(name, _ANY_OTHER)
        if not low <= value <= high:
            yield f"{key} must be from {low:,} to {high:,}"
