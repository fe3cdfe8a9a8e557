"""Renders furnished rooms with exact boxes. tools/scenes/README.md describes the output."""

import argparse
import json
from pathlib import Path

import cv2

from . import files
from .catalogue import TABLE, Catalogue
from .changes import write_changes
from .dataset import SceneSource, write_dataset
from .example import write_example
from .layouts import KINDS
from .patterns import Patterns
from .textures import Textures
from .walk import write_walk

SMALLEST_SIDE = 64  # pixels; the shading's filters need some room


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tools.scenes", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, size: tuple[int, int]) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=summary)
        each.add_argument("out", type=Path)
        each.add_argument("--models", type=Path, help="a folder with .sh3f files; default: procedural ones")
        each.add_argument("--textures", type=Path, help="images with an index.csv; default: procedural ones")
        each.add_argument("--table", type=Path, default=TABLE, help="the models' classes and roles")
        each.add_argument("--seed", type=int, default=0)
        each.add_argument("--size", type=int, nargs=2, default=size, metavar=("WIDTH", "HEIGHT"))
        return each

    dataset = command("dataset", "frames to train on and to score", (448, 336))
    dataset.add_argument("--train", type=int, default=4000, help="frames")
    dataset.add_argument("--val", type=int, default=200, help="frames")
    walk = command("walk", "a hand-held recording of one room", (448, 336))
    walk.add_argument("--frames", type=int, default=100)
    walk.add_argument("--close", action="store_true", help="stand near things, and see only parts of them")
    changes = command("changes", "a recording in which a chair is hidden, moved and removed", (448, 336))
    for each in (walk, changes, command("example", "one clean frame", (640, 480))):
        each.add_argument("--room", choices=KINDS, default="bedroom")
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    out, size = options.out, tuple(options.size)
    if options.models and not any(options.models.rglob("*.sh3f")):
        parser.error(f"{options.models} has no .sh3f file. Unpack Debian's sweethome3d-furniture there.")
    if options.textures and not (options.textures / "index.csv").is_file():
        parser.error(
            f"{options.textures} has no index.csv. Write one with the columns file, kind and width_m."
        )
    if min(size) < SMALLEST_SIDE or options.seed < 0 or getattr(options, "frames", 1) < 1:
        parser.error(
            f"--size must be at least {SMALLEST_SIDE} each way, --seed at least 0 and --frames at least 1."
        )

    # Only a dataset's counts may change between runs into one folder. Anything else would mix two sets.
    settings = {
        key: value
        for key, value in vars(options).items()
        if key in ("command", "seed", "size", "room", "frames", "close")
    } | {key: "procedural" for key in ("models", "textures") if getattr(options, key) is None}
    record, text = out / ".settings.json", json.dumps(settings, sort_keys=True)
    if any(out.glob("*")) and not (record.exists() and record.read_text() == text):
        parser.error(f"{out} holds other files, or frames made with other settings. Choose a new folder.")
    files.write(record, text)

    textures = Textures(options.textures) if options.textures else Patterns()
    source = SceneSource(Catalogue(options.models, options.table), textures, options.seed)
    if options.command == "dataset":
        write_dataset(source, out, {"train": options.train, "val": options.val}, size)
    elif options.command == "walk":
        write_walk(source, out, options.room, options.frames, size, options.close)
    elif options.command == "changes":
        write_changes(source, out, options.room, size)
    else:
        write_example(source, out, options.room, size)


if __name__ == "__main__":
    cv2.setNumThreads(1)  # its threads cost more than they save on images this small
    main()
