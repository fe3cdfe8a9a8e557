"""Finding the frames in a folder: which depth goes with which photo and which camera file."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rgbdet.errors import InputError
from rgbdet.io.clouds import CLOUD_SUFFIXES
from rgbdet.io.color import PHOTO_SUFFIXES
from rgbdet.io.depth import DEPTH_SUFFIXES
from rgbdet.io.reading import error_context

_DEPTH_FOLDERS = ("depth", "depths", "lowres_depth", "points", "clouds", "pointclouds")
_PHOTO_FOLDERS = ("color", "colour", "rgb", "image", "images", "lowres_wide")
_CAMERA_FOLDERS = ("camera", "cameras", "calib", "intrinsic", "intrinsics", "lowres_wide_intrinsics")
_CAMERA_SUFFIXES = (".json", ".yaml", ".yml", ".txt", ".csv", ".pincam")

_DEPTH = re.compile(r"(?:raw|aligned)?[_-]?depth(?:[_-]?(?:raw|aligned))?")
_PHOTO = re.compile(r"colou?r|rgb|photo")
_CAMERA = re.compile(
    r"camera(?:[_-]?(?:info|matrix))?|intrinsics?|calib(?:ration)?|metadata|^k$|^cam(?:_k|_params?)?$"
)
_ROLE = re.compile("|".join((_DEPTH.pattern, _PHOTO.pattern, _CAMERA.pattern, "frame|image|img")))
_DIGITS = re.compile(r"[0-9]+")
_POSE = re.compile(r"(?<![a-z])pose(?![a-z])")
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
    with error_context(path):
        if not path.is_dir():
            path.stat()
            return [FrameFiles(path.stem, path)]
        entries = _listing(path)
        beside = _without_others(entries)
        depths = _in_folder(entries, _DEPTH_FOLDERS, DEPTH_SUFFIXES + CLOUD_SUFFIXES) or _depths_among(beside)
        if not depths:
            raise InputError(
                "It holds no depth image or cloud. Name the files like 1.depth.png and 1.color.jpg, or put "
                "them in folders called depth and color."
            )
        photos = _in_folder(entries, _PHOTO_FOLDERS, PHOTO_SUFFIXES) or _photos_among(beside, depths)
        cameras = _in_folder(entries, _CAMERA_FOLDERS, _CAMERA_SUFFIXES)
        return _pair(depths, photos, cameras, _ending(beside, _CAMERA_SUFFIXES))


def find_poses(folder: Path, frames: list[FrameFiles]) -> list[Path | None]:
    """Each frame's pose file, such as `1.pose.txt` or `pose/1.txt`."""
    entries = _listing(folder)
    beside = [each for each in _ending(entries, (".txt",)) if _POSE.search(each.stem.lower())]
    files = _in_folder(entries, ("pose", "poses"), (".txt",)) or beside
    by_key = {file._replace(stem=_POSE.sub(" ", file.stem.lower())).key: file.path for file in files}
    return [by_key.get(_File(folder, frame.name, "").key) for frame in frames]


def find_common_camera(folder: Path) -> Path | None:
    """The camera file that lies in the folder itself, for all its frames."""
    texts = _ending(_listing(folder), _CAMERA_SUFFIXES)
    names = ((each, each.stem.lower()) for each in texts)
    return _best_camera([each for each, name in names if _CAMERA.search(name) and "trajectory" not in name])


class _File(NamedTuple):
    """Lighter than a Path, of which a large dataset would need tens of thousands more."""

    folder: Path
    stem: str
    suffix: str

    @property
    def path(self) -> Path:
        return self.folder / (self.stem + self.suffix)

    @property
    def key(self) -> str:
        """What the files of one frame have in common."""
        if self.stem.isdigit():
            return self.stem
        return " ".join(re.findall(r"[^\W_]+", _ROLE.sub(" ", self.stem.lower())))


class _Partners:
    """Finds the files that go with a depth file: of the very same name, or else of the same key."""

    def __init__(self, files: list[_File]) -> None:
        self._by_stem, self._by_key = defaultdict(list), defaultdict(list)
        for file in files:
            self._by_stem[file.stem].append(file)
            self._by_key[file.key].append(file)

    def of(self, depth: _File) -> list[_File]:
        return self._by_stem.get(depth.stem) or self._by_key.get(depth.key, [])


def _pair(
    depths: list[_File], photos: list[_File], cameras: list[_File], texts: list[_File]
) -> list[FrameFiles]:
    """`cameras` lie in a folder of cameras, and `texts`, which may be anything, beside the frames."""
    cameras = cameras + [each for each in texts if _CAMERA.search(each.stem.lower())]
    keys = {depth.key for depth in depths} - {""}
    common = _best_camera(
        [each for each in cameras if each.key not in keys and _CAMERA.search(each.stem.lower())]
    )
    photo_of, camera_of, text_of = _Partners(photos), _Partners(cameras), _Partners(texts)
    frames: dict[str, FrameFiles] = {}
    for depth in depths:
        if depth.stem in frames:
            raise InputError(
                f"{frames[depth.stem].depth.name} and {depth.path.name} would both be the frame "
                f"{depth.stem}. Keep one in this folder, or give the file itself."
            )
        is_image, matches = depth.suffix.lower() not in CLOUD_SUFFIXES, photo_of.of(depth)
        if len(matches) > 1:
            first, second, *_ = (match.path.name for match in matches)
            raise InputError(f"{first} and {second} both go with {depth.path.name}. Keep one.")
        if is_image and len(depths) == len(photos) == 1:
            matches = photos
        # A text file that only shares the frame's name may be its labels.
        camera = _best_camera(camera_of.of(depth)) or common or _best_camera(text_of.of(depth))
        if not is_image and not (matches and camera):
            matches, camera = [], None
        frames[depth.stem] = FrameFiles(depth.stem, depth.path, matches[0].path if matches else None, camera)
    return list(frames.values())


def _without_others(entries: list[_File]) -> list[_File]:
    """Less the masks, poses and so on. A frame may have such a word in its own name, as `conf_room` has."""
    others = {entry for entry in entries if _OTHER.search(entry.stem.lower())}
    keys = {entry.key for entry in entries if entry not in others} if others else set()

    def is_a_frames(entry: _File) -> bool:
        stem = entry.stem.lower()
        rest = entry._replace(stem=_OTHER.sub(" ", stem)).key
        has_role = entry.suffix.lower() in CLOUD_SUFFIXES or _DEPTH.search(stem) or _PHOTO.search(stem)
        is_text = entry.suffix.lower() in _CAMERA_SUFFIXES
        return bool(has_role and not is_text and rest not in keys and any(map(str.isalpha, rest)))

    return [entry for entry in entries if entry not in others or is_a_frames(entry)]


def _depths_among(entries: list[_File]) -> list[_File]:
    images = _ending(entries, DEPTH_SUFFIXES)
    named = [image for image in images if _DEPTH.search(image.stem.lower())]
    # With no word to tell them apart, whatever could be depth is, and a JPEG of the same name is its photo.
    unnamed = [image for image in images if not _PHOTO.search(image.stem.lower())]
    arrays = _ending(
        [each for each in entries if not _CAMERA.search(each.stem.lower())], (".npy", ".exr", *CLOUD_SUFFIXES)
    )
    return named or arrays or unnamed


def _photos_among(entries: list[_File], depths: list[_File]) -> list[_File]:
    taken = set(depths)
    return [
        each
        for each in _ending(entries, PHOTO_SUFFIXES)
        if each not in taken and not _DEPTH.search(each.stem.lower())
    ]


def _best_camera(candidates: list[_File]) -> Path | None:
    """The only one, the project's own, or the depth camera's. Anything else would be a guess."""
    if len(candidates) > 1:
        own = [each for each in candidates if (each.stem + each.suffix).lower() == "camera.json"]
        candidates = own or [each for each in candidates if "depth" in each.stem.lower()]
    return candidates[0].path if len(candidates) == 1 else None


def _listing(folder: Path) -> list[_File]:
    """In natural order, without hidden files."""
    names = [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208
    names.sort(key=lambda name: _DIGITS.sub(lambda digits: digits[0].zfill(20), name.lower()))
    return [_File(folder, *os.path.splitext(name)) for name in names]  # noqa: PTH122


def _ending(entries: list[_File], suffixes: tuple[str, ...]) -> list[_File]:
    return [entry for entry in entries if entry.suffix.lower() in suffixes]


def _in_folder(entries: list[_File], names: tuple[str, ...], suffixes: tuple[str, ...]) -> list[_File]:
    """The files in the first of these folders that there is."""
    folders = (entry.path for name in names for entry in entries if entry.stem.lower() == name)
    folder = next(filter(Path.is_dir, folders), None)
    return [] if folder is None else _ending(_listing(folder), suffixes)
