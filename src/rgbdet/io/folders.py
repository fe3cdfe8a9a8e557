"""Finding the frames in a folder: which depth goes with which photo and which camera file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rgbdet.errors import InputError
from rgbdet.io.clouds import CLOUD_SUFFIXES
from rgbdet.io.color import PHOTO_SUFFIXES
from rgbdet.io.depth import DEPTH_SUFFIXES
from rgbdet.io.reading import blaming

_DEPTH_FOLDERS = ("depth", "depths", "lowres_depth", "points", "clouds", "pointclouds")
_PHOTO_FOLDERS = ("color", "colour", "rgb", "image", "images", "lowres_wide")
_CAMERA_FOLDERS = ("camera", "cameras", "calib", "intrinsic", "intrinsics", "lowres_wide_intrinsics")
_CAMERA_SUFFIXES = (".json", ".yaml", ".yml", ".txt", ".csv", ".pincam")

_DEPTH = re.compile(r"(?:raw|aligned)?[_-]?depth(?:[_-]?(?:raw|aligned))?")
_PHOTO = re.compile(r"colou?r|rgb|photo")
_CAMERA = re.compile(
    r"camera(?:[_-]?(?:info|matrix))?|intrinsics?|calib(?:ration)?|metadata|^k$|^cam(?:_k)?$"
)
_FILLER = re.compile(r"frame|image|img")
_OTHER = re.compile(r"(?<![a-z])(?:conf|confidence|mask|labels?|pose|extrinsics?|trajectory)(?![a-z])")


@dataclass(frozen=True)
class FrameFiles:
    """The arguments of `Frame.read` for one frame."""

    name: str
    depth: Path
    """A depth image or a cloud."""
    color: Path | None = None
    camera: Path | None = None


def find_frames(path: str | Path) -> list[FrameFiles]:
    """A file by itself, or a folder's frames in natural order, each with its photo and camera if any.

    Files belong together if their names are the same but for words such as `depth` and `color`. They may lie
    side by side, or in folders called `depth`, `color` and `camera`.
    """
    path = Path(path)
    with blaming(path):
        if not path.is_dir():
            path.stat()
            return [FrameFiles(path.stem, path)]
        entries = _listing(path)
        depths = _in_folder(entries, _DEPTH_FOLDERS, DEPTH_SUFFIXES + CLOUD_SUFFIXES)
        photos = _in_folder(entries, _PHOTO_FOLDERS, PHOTO_SUFFIXES)
        beside = [entry for entry in entries if not _OTHER.search(entry.stem.lower())]
        depths = depths or _depths_among(beside)
        if not depths:
            raise InputError(
                "It holds no depth image or cloud. Name the files like 1.depth.png and 1.color.jpg, or put "
                "them in folders called depth and color."
            )
        photos = photos or [
            each for each in _ending(beside, PHOTO_SUFFIXES) if not _DEPTH.search(each.stem.lower())
        ]
        photos = sorted(set(photos) - set(depths))
        cameras = _in_folder(entries, _CAMERA_FOLDERS, _CAMERA_SUFFIXES) + _ending(beside, _CAMERA_SUFFIXES)
        return _pair(depths, photos, cameras)


def _pair(depths: list[Path], photos: list[Path], cameras: list[Path]) -> list[FrameFiles]:
    keys = {_key(depth) for depth in depths}
    photo_of, camera_of = _by_key(photos), _by_key(cameras)
    named = [each for each in cameras if _CAMERA.search(each.stem.lower())]
    common = _best_camera([each for each in named if not (_key(each) in keys and _key(each))])
    frames: dict[str, FrameFiles] = {}
    for depth in depths:
        if depth.stem in frames:
            raise InputError(
                f"{frames[depth.stem].depth.name} and {depth.name} would both be the frame {depth.stem}. "
                "Keep one in this folder, or give the file itself."
            )
        key, is_image = _key(depth), depth.suffix.lower() not in CLOUD_SUFFIXES
        matches = photo_of.get(key) or (photos if len(depths) == 1 and is_image else [])
        if len(matches) > 1 and key in photo_of:
            raise InputError(f"{matches[0].name} and {matches[1].name} both go with {depth.name}. Keep one.")
        photo = matches[0] if len(matches) == 1 else None
        # A file that only shares the frame's name may be its labels.
        own = camera_of.get(key, []) if key else []
        certain = [each for each in own if each in named or each.parent.name.lower() in _CAMERA_FOLDERS]
        camera = _best_camera(certain) or common or _best_camera(own)
        if not is_image and not (photo and camera):
            photo = camera = None
        frames[depth.stem] = FrameFiles(depth.stem, depth, photo, camera)
    return list(frames.values())


def _depths_among(entries: list[Path]) -> list[Path]:
    images = _ending(entries, DEPTH_SUFFIXES)
    if named := [image for image in images if _DEPTH.search(image.stem.lower())]:
        return named
    # With no word to tell them apart, a JPEG is the photo and the file of the same name is its depth.
    unnamed = [image for image in images if not _PHOTO.search(image.stem.lower())]
    raw = _ending(entries, (*CLOUD_SUFFIXES, ".npy", ".exr"))
    return raw or unnamed


def _best_camera(candidates: list[Path]) -> Path | None:
    """The only one, the project's own, or the depth camera's. Anything else would be a guess."""
    own = [each for each in candidates if each.name.lower() == "camera.json"]
    of_depth = [
        each for each in candidates if "depth" in each.stem.lower() and "extr" not in each.stem.lower()
    ]
    return next((group[0] for group in (candidates, own, of_depth) if len(group) == 1), None)


def _key(path: Path) -> str:
    """What the files of one frame have in common."""
    stem = path.stem.lower()
    for word in (_DEPTH, _PHOTO, _CAMERA, _FILLER):
        stem = word.sub(" ", stem)
    return " ".join(re.findall(r"[^\W_]+", stem))


def _by_key(paths: Iterable[Path]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(_key(path), []).append(path)
    return groups


def _listing(folder: Path) -> list[Path]:
    def natural(entry: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", entry.name.lower())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted((entry for entry in folder.iterdir() if not entry.name.startswith(".")), key=natural)


def _ending(entries: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [entry for entry in entries if entry.suffix.lower() in suffixes]


def _in_folder(entries: list[Path], names: tuple[str, ...], suffixes: tuple[str, ...]) -> list[Path]:
    """The files in the first of these folders that there is."""
    folders = (entry for name in names for entry in entries if entry.name.lower() == name and entry.is_dir())
    folder = next(folders, None)
    return [] if folder is None else _ending(_listing(folder), suffixes)
