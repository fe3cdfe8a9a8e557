"""Seeded damage to a file's bytes, of the kinds that disks, downloads and editors do."""

import json
import re

import numpy as np

_NUMBERS = [b"0", b"-1", b"2000000000", b"9" * 25, b"1e300", b"1e999", b"1e-300", b"NaN", b"0.5", b"x", b""]
_VALUES = [
    None,
    True,
    "",
    "x",
    -1,
    0,
    1e300,
    10**400,
    float("nan"),
    [],
    {},
    [[]],
    [1, 2],
    [[1], "a"],
    {"a": 1},
]


def damaged(content, seed, count):
    """`count` damaged copies, of which the first is empty."""
    rng = np.random.default_rng(seed)
    kinds = [_cut, _flip, _overwrite, _renumber, *[_retype] * 3 * content.startswith(b"{")]
    yield b""
    for index in range(count - 1):
        yield kinds[index % len(kinds)](content, rng)


def _place(content, rng):
    """Half the time in the header."""
    return int(rng.integers(min(len(content), rng.choice([200, len(content)]))))


def _cut(content, rng):
    return content[: _place(content, rng)]


def _flip(content, rng):
    at = _place(content, rng)
    return content[:at] + bytes([content[at] ^ 1 << int(rng.integers(8))]) + content[at + 1 :]


def _overwrite(content, rng):
    """As a size, these are huge or zero; as a float, NaN."""
    at = _place(content, rng)
    return content[:at] + [b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4)][rng.integers(3)] + content[at + 4 :]


def _renumber(content, rng):
    if not (numbers := list(re.finditer(rb"[0-9][0-9.]*", content[:2000]))):
        return _flip(content, rng)
    start, end = numbers[rng.integers(min(len(numbers), rng.choice([20, len(numbers)])))].span()
    return content[:start] + _NUMBERS[rng.integers(len(_NUMBERS))] + content[end:]


def _retype(content, rng):
    """One value of a JSON file, at any depth, becomes another kind of value."""

    def changed(value, going_on):
        if not (isinstance(value, dict | list) and value and rng.random() < going_on):
            return _VALUES[rng.integers(len(_VALUES))]
        key = list(value if isinstance(value, dict) else range(len(value)))[rng.integers(len(value))]
        value[key] = changed(value[key], 0.7)
        return value

    return json.dumps(changed(json.loads(content), 0.97)).encode()
