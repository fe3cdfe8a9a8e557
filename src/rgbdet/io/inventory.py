"""Every file under a folder that could be an input, so that those which are not read can be named."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from rgbdet.io.clouds import CLOUD_SUFFIXES
from rgbdet.io.color import PHOTO_SUFFIXES
from rgbdet.io.depth import DEPTH_SUFFIXES
from rgbdet.io.folders import AUXILIARY, PHOTO, SELF_DESCRIBING_CLOUDS, FrameFiles, natural_order
from rgbdet.io.other_formats import UNREAD_FORMATS
from rgbdet.io.output_folder import holds_results
from rgbdet.io.recordings import RECORDING_SUFFIXES

_INPUT_SUFFIXES = (*DEPTH_SUFFIXES, *CLOUD_SUFFIXES, *PHOTO_SUFFIXES, *RECORDING_SUFFIXES, *UNREAD_FORMATS)
_POSE_FILE = re.compile(
    r"(?i)(?:(?<![a-z])(?:poses?|traj|trajectory|odometry|groundtruth|transforms)(?![a-z])).*\.(?:txt|log|csv|json)$"
    r"|\.traj$"
)
_MAX_LISTED = 3  # Larger groups of files are named by their folder or pattern, to keep messages short.


def list_inputs(folder: Path) -> Iterator[Path]:
    """Yields the images, clouds, recordings and pose files under a folder, and folders that cannot be listed.

    Hidden files are ignored. Links are followed, except those that lead back up.
    """
    above = Path(os.path.abspath(folder)).parents  # noqa: PTH100 (Path.absolute would keep "..")
    return _walk(folder, {each.resolve() for each in (folder, *above)})


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name))
    except OSError:
        yield folder
        return
    for entry in (entry for entry in entries if entry.name[0] != "."):
        path = folder / entry.name
        if os.path.isdir(entry):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            if (real := path.resolve()) not in ancestors:
                yield from _walk(path, ancestors | {real})
        elif entry.name.lower().endswith(_INPUT_SUFFIXES) or _POSE_FILE.search(f"{folder.name}/{entry.name}"):
            yield path


def find_parts(
    folder: Path, frames: list[FrameFiles], files: list[Path], *, has_camera: bool
) -> tuple[list[FrameFiles], dict[Path, list[Path]]]:
    """Finds the recordings and subfolders of a folder that are inputs of their own.

    Subfolders count only if the folder has no depth images itself. Beside those, they mostly hold other
    versions of the same frames, such as SUN RGB-D's `depth_bfx` and `fullres`.

    Args:
        folder: a folder that is not one recording.
        frames: its `list_frames`.
        files: its `list_inputs`.
        has_camera: whether the user gave a camera.

    Returns:
        The frames to read, and each part with those of `files` that it holds.
    """
    images = [frame for frame in frames if frame.depth.suffix.lower() not in CLOUD_SUFFIXES]
    has_depth = any(has_camera or frame.camera for frame in images)
    used = {file.parent for frame in frames for file in (frame.depth, frame.color) if file}
    entries: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        entries[folder / file.parts[len(folder.parts)]].append(file)
    parts = {
        entry: inside
        for entry, inside in entries.items()
        if (is_recording_file(entry) if inside == [entry] else not has_depth and entry not in used)
        and any(_is_certain_input(file, folder) for file in inside)
    }
    if parts and not has_depth:
        # A PNG with no camera and no word for depth is then a screenshot or a plot.
        pictures = {each for each in images if each.depth.suffix.lower() == ".png"}
        frames = [each for each in frames if each not in pictures or _is_certain_input(each.depth, folder)]
    return frames, parts


def is_recording_file(file: Path) -> bool:
    """Whether a file's name says that it is a bag or a Record3D recording."""
    return file.name.lower().endswith(RECORDING_SUFFIXES)


def _is_certain_input(file: Path, folder: Path) -> bool:
    """Whether a file's path inside `folder` shows it to be a recording, a cloud or a depth image."""
    relative, suffix = file.relative_to(folder), file.suffix.lower()
    if relative.parts[1:] and (
        AUXILIARY.fullmatch(relative.parts[0].lower()) or holds_results(folder / relative.parts[0])
    ):
        return False
    is_depth = suffix in DEPTH_SUFFIXES and "depth" in str(relative).lower()
    return is_depth or suffix in SELF_DESCRIBING_CLOUDS or is_recording_file(file)


def why_left_out(file: Path, folder: Path) -> str:
    """Returns the reason that a file from `list_inputs(folder)` is not read, with the cure."""
    relative, suffix = file.relative_to(folder), file.suffix.lower()
    if relative.parts[1:] and holds_results(folder / relative.parts[0]):
        return "That folder holds rgbdet's own results."
    if suffix in UNREAD_FORMATS:
        return UNREAD_FORMATS[suffix]
    if _POSE_FILE.search(relative.as_posix()):
        return "These poses are not used. docs/recordings.md lists the forms that are."
    if AUXILIARY.search(str(relative).lower()):
        return "The name suggests a mask, labels, confidence or poses. To detect in it, give it by itself."
    if suffix in PHOTO_SUFFIXES and (suffix not in DEPTH_SUFFIXES or PHOTO.search(str(relative).lower())):
        return "No depth of the same name and view goes with it. Give a single frame's photo with --color."
    return "It is not taken as one of this folder's frames. To detect in it, give it by itself."


def describe_left_out(reasons: Mapping[Path, str], folder: Path) -> list[str]:
    """Returns a sentence for each reason, which names the files under `folder` that it applies to."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file, reason in reasons.items():
        top, *rest = (relative := file.relative_to(folder)).parts
        groups[reason][f"{top}/" if rest else re.sub(r"\d+", "*", top)].append(relative.as_posix())

    def name(pattern: str, files: list[str]) -> str:
        return ", ".join(files) if len(files) <= _MAX_LISTED else f"{pattern} ({len(files):,} files)"

    return [f"{', '.join(map(name, group, group.values()))}: {reason}" for reason, group in groups.items()]
