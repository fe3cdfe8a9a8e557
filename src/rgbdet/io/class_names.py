"""Matching the names that a user types to a model's classes."""

import re
from collections.abc import Sequence

from rgbdet.errors import InputError
from rgbdet.io.labels import class_letters, class_name

MAX_NAMES = 256
"""In one request. Each typed name adds a column to every box's scores, and may run the text model."""
MAX_NAME_LENGTH = 100
"""Characters. The text model reads 64 tokens."""

_SYNONYMS = (
    "sofa, couch, settee",
    "television, tv, tv set",
    "refrigerator, fridge",
    "garbage bin, bin, garbage can, trash can, trash bin, rubbish bin, waste bin, wastebasket, dustbin",
    "night stand, bedside table",
    "bookshelf, bookcase",
    "bathtub, bath, tub",
    "dresser, chest of drawers",
    "cabinet, cupboard",
    "counter, countertop, worktop",
    "person, human",
    "plant, potted plant, houseplant",
    "microwave, microwave oven",
    "pillow, cushion",
    "stove, cooker",
    "sink, washbasin",
    "curtain, drape",
    "monitor, computer monitor, computer screen",
    "keyboard, computer keyboard",
    "table, dining table",
)

_SINGULAR_RULES = (
    (r"\b(scissors|pliers|tongs|headphones|clothes|trousers|jeans|blinds|stairs|lens|canvas|gas)$", r"\1"),
    (r"(sun|eye|reading |safety )glasses$", r"\g<0>"),
    (r"people$", "person"),
    (r"\b(wo)?men$", r"\1man"),
    (r"children$", "child"),
    (r"\bmice$", "mouse"),
    (r"\bcacti$", "cactus"),
    (r"knives$", "knife"),
    (r"(shel|lea|loa|scar)ves$", r"\1f"),
    (r"\b(cook|hood|mov|t|p)ies$", r"\1ie"),
    (r"ies$", "y"),
    (r"(ss|x|ch|sh|[tp]ato|omato|\bbus|\blens|cactus)es$", r"\1"),
    (r"(?<=\w[^su\W])s$", ""),
)
"""English plural endings, of which the first that matches applies. The first two keep a word as it is."""


def parse_names(names: str | Sequence[str]) -> list[str]:
    """Checks the value of `--classes` or `classes=`: a list of names, or one string with commas."""
    listed = names.split(",") if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not all(isinstance(name, str) for name in listed):
        raise InputError(f"The classes are a list of names, such as ['chair', 'toaster'], not {names!r}.")
    if not (listed := [name for name in map(class_name, listed) if class_letters(name)]):
        raise InputError('--classes names nothing. Give names with commas between, such as "chair,toaster".')
    if len(listed) > MAX_NAMES or max(map(len, listed)) > MAX_NAME_LENGTH:
        raise InputError(f"--classes takes at most {MAX_NAMES} names of {MAX_NAME_LENGTH} characters each.")
    return listed


def plain_name(name: str) -> str:
    """The name in lower case and the singular, with spaces: `Coffee_Machines` gives `coffee machine`."""
    words = " ".join(re.split(r"[\s_-]+", name.casefold())).strip()
    for ending, singular in _SINGULAR_RULES:
        if re.search(ending, words):
            return re.sub(ending, singular, words)
    return words


def find_spelling(name: str, classes: Sequence[str]) -> int | None:
    """The index of the class that differs from `name` at most in case, number, spaces or underscores."""
    for form in (str, class_letters, _singular_letters):
        if (wanted := form(name)) in (forms := [form(each) for each in classes]):
            return forms.index(wanted)
    return None


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """The index of the class that `name` spells, or else of one that it is a usual synonym of."""
    groups = (group.split(", ") for group in _SYNONYMS)
    synonyms = next((group for group in groups if find_spelling(name, group) is not None), [])
    found = (find_spelling(each, classes) for each in (name, *synonyms))
    return next((index for index in found if index is not None), None)


def _singular_letters(name: str) -> str:
    return class_letters(plain_name(name))
