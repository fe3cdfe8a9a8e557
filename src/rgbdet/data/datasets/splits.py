"""Which frames are for training and which for validation."""

import os
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path, PureWindowsPath

from rgbdet.errors import InputError
from rgbdet.io.reading import decoding, error_context

SPLITS = ("train", "val")
# The usual 80 / 20 split, for a dataset that lists none.
VALIDATION_SHARE = 0.2


def frames_of_split(split: str, every: Sequence[str], stated: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """The names of the frames of `train`, `val` or `all`.

    Args:
        split: which of them.
        every: all the frames' names.
        stated: the names that the dataset lists, by split. A split that is not listed gets the remaining
            frames. If neither is, frames are split by a hash of their names.
    """
    if split == "all":
        return every
    if split not in SPLITS:
        raise InputError(f"{split!r} is not a split. Use train, val or all.")
    if not stated:
        return _split_by_hash(split, every)
    taken = {name for names in stated.values() for name in names}
    return stated[split] if split in stated else [name for name in every if name not in taken]


def read_split_lists(root: Path, labelled: Sequence[str]) -> dict[str, list[str]]:
    """The frames that train.txt and val.txt list, for those of the two that exist."""
    paths = {split: root / f"{split}.txt" for split in SPLITS}
    return {split: _listed(path, labelled) for split, path in paths.items() if path.is_file()}


def read_names(path: Path) -> list[str]:
    """The distinct names in a file of one name a line, in order."""
    with error_context(path), decoding("UTF-8 text", "Save it as UTF-8, with one name a line"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))


def _listed(path: Path, labelled: Sequence[str]) -> list[str]:
    known = {name: name for name in labelled}
    # A list made by `ls` or `dir` holds file names or paths. Windows paths split at either slash.
    names = {line: known.get(line) or known.get(PureWindowsPath(line).stem, "") for line in read_names(path)}
    if unknown := [line for line, name in names.items() if not name]:
        raise InputError(
            f"{path} lists {unknown[0]!r}, which is not a labelled frame ({len(unknown)} such lines). "
            f"Each line is one frame's name, such as {labelled[0]!r}: correct the line, or label that frame."
        )
    return list(dict.fromkeys(names.values()))


def _split_by_hash(split: str, names: Sequence[str]) -> list[str]:
    """A frame's split depends only on its name, so adding frames does not move earlier ones."""
    if len(names) == 1:
        return list(names)
    hashes = [int.from_bytes(sha256(os.fsencode(name)).digest()[:6], "big") / 2**48 for name in names]
    # The limit moves only if one of the splits would otherwise be empty.
    ranked = sorted(hashes)
    limit = ranked[-2] if ranked[-1] <= VALIDATION_SHARE else max(VALIDATION_SHARE, ranked[0])
    return [name for name, value in zip(names, hashes, strict=True) if (value <= limit) == (split == "val")]
