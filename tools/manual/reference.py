"""A MkDocs hook that writes the reference for commands and settings, from help texts and docstrings."""

import ast
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from html import escape
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import typer
from msgspec import inspect as types

from rgbdet.cli.app import app
from rgbdet.models.settings.architectures import ARCHITECTURES
from rgbdet.training.recipe import Recipe

GENERATED = re.compile(r"<!-- generated: (\w+) -->.*?<!-- end -->", re.DOTALL)


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replaces each marked block of a page by the generated text of that name."""
    return GENERATED.sub(lambda found: {"commands": commands, "settings": settings}[found[1]](), markdown)


def _code(text: str) -> str:
    # In backticks, a bar would end the table's cell.
    return f"<code>{escape(text).replace('|', '&#124;')}</code>"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def commands() -> str:
    """A section for each command, with what its --help says."""
    parts = []
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command, info_name=name)
        records = [each.get_help_record(context) for each in command.params]
        parts += [
            f"## {name}",
            command.help,
            f"```text\nrgbdet {name} {' '.join(command.collect_usage_pieces(context))}\n```",
            _table(["Argument", "Meaning"], ([_code(usage), meaning] for usage, meaning in records)),
        ]
    return "\n\n".join(parts)


@cache
def _docstrings(kind: type) -> dict[str, str]:
    """The string under each field, which Python itself does not keep. A subclass's replaces its base's."""
    found = {}
    for base in reversed(kind.__mro__[: kind.__mro__.index(msgspec.Struct)]):
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split())
    return found


class Key(NamedTuple):
    """One setting, or a group of them."""

    name: str
    default: str
    meaning: str
    is_group: bool


def _inner(kind: types.Type) -> types.Type:
    """What an optional value or a list holds."""
    if isinstance(kind, types.UnionType):
        return _inner(kind.types[0])
    return _inner(kind.item_type) if isinstance(kind, types.ListType) else kind


def _shown(value: Any) -> str:
    if value is msgspec.NODEFAULT:
        return "required"
    rounded = json.loads(msgspec.json.encode(value), parse_float=lambda text: round(float(text), 4))
    return _code(json.dumps(rounded).replace('"', ""))


def keys(kind: type, prefix: str = "", defaults: Any = None) -> Iterator[Key]:
    """Every key under a settings class, with the values of `defaults` if that is an instance of it."""
    for field in types.type_info(kind).fields:
        name, inner = prefix + field.name, _inner(field.type)
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        default = getattr(defaults, field.name) if isinstance(defaults, kind) else default
        meaning = _docstrings(kind).get(field.name)
        if meaning is None:
            raise ValueError(f"{kind.__name__}.{field.name} needs a docstring, for the settings reference.")
        if isinstance(inner, types.LiteralType):
            meaning += f" One of {', '.join(map(_code, inner.values))}."
        if not isinstance(inner, types.StructType):
            yield Key(name, _shown(default), meaning, False)
        elif isinstance(field.type, types.ListType):
            fields = ", ".join(_code(each.name) for each in inner.fields)
            yield Key(name, _shown(default), f"{meaning} Each has {fields}.", False)
        elif name != "model":
            yield Key(name, "absent" if default is None else "", meaning, True)
            yield from keys(inner.cls, f"{name}.", default)


def _for(owners: Iterable[str]) -> str:
    return ", ".join(map(_code, owners))


def settings() -> str:
    """A section for each group of keys. A model's key says which architectures have it."""
    found: dict[str, dict[str, Key]] = defaultdict(dict)
    for key in keys(Recipe):
        found[key.name][""] = key
    for architecture, kind in ARCHITECTURES.items():
        for key in keys(kind, "model."):
            found[key.name][architecture] = key
    found["model"] = dict.fromkeys(ARCHITECTURES, Key("model", "", _docstrings(Recipe)["model"], True))
    found[""] = {"": Key("", "", "", True)}

    parts = []
    for group in sorted(name for name, owners in found.items() if next(iter(owners.values())).is_group):
        owners, rows = found[group], []
        for name, own in found.items():
            first = next(iter(own.values()))
            if name.rpartition(".")[0] == group and not first.is_group:
                only = f" Only for {_for(own)}." if own.keys() != owners.keys() else ""
                rows.append([_code(name.rpartition(".")[2]), _defaults(own), first.meaning + only])
        notes = [next(iter(owners.values())).meaning]
        if group == "model" or (group.startswith("model.") and len(owners) < len(ARCHITECTURES)):
            notes.append(f"For {_for(owners)}.")
        if absent := [owner for owner, key in owners.items() if key.default == "absent"]:
            where = "" if len(absent) == len(owners) else f" in {_for(absent)}"
            notes.append(f"It is absent by default{where}.")
        parts += [f"## {group or 'The run'}", " ".join(notes), _table(["Key", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


def _defaults(owners: dict[str, Key]) -> str:
    """The commonest default, and then the architectures that have another."""
    by_value = defaultdict(list)
    for owner, key in owners.items():
        by_value[key.default].append(owner)
    usual, *others = sorted(by_value, key=lambda value: -len(by_value[value]))
    return "; ".join([usual, *(f"{value} for {_for(by_value[value])}" for value in others)])
