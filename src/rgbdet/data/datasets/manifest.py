"""The file that marks a folder as the output of `prepare`, and says what it was made from."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from rgbdet.io.atomic import write_text
from rgbdet.io.reading import check_version, decoding, error_context

MANIFEST = "prepared.json"
VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """The contents of `prepared.json`."""

    label_set: str | None
    source: str
    """A digest of the source's frame names and labels. `prepare` resumes only if it is the same."""
    complete: bool


def read_manifest(root: Path) -> Manifest | None:
    """The manifest in the folder `root`, or None if there is none."""
    path = root / MANIFEST
    if not path.is_file():
        return None
    with error_context(path), decoding("as `rgbdet prepare` writes it", "Prepare into a new folder"):
        record = json.loads(path.read_bytes())
        check_version(record["version"], VERSION, path)
        return msgspec.convert(record, Manifest)


def write_manifest(root: Path, manifest: Manifest) -> None:
    """Writes the manifest into the folder `root`, atomically."""
    write_text(root / MANIFEST, json.dumps({"version": VERSION, **asdict(manifest)}, indent=2) + "\n")
