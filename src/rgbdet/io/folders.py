"""Finding the frames in a folder: which depth goes with which photo and which camera file."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rgbdet.errors import InputError
from rgbdet.io.clouds import CLOUD_SUFFIXES
from rgbdet.io.color import PHOTO_SUFFIXES
from rgbdet.io.depth import DEPTH_SUFFIXES
from rgbdet.io.reading import error_context
from rgbdet.io.realsense_snapshot import RAW_SUFFIX, metadata_file

SELF_DESCRIBING_CLOUDS = (".ply", ".pcd")
"""Unlike a .bin or a .npy, such a file can only be a cloud or a mesh."""

NO_FRAMES = (
    "It holds no depth image or cloud. Name the files like 1.depth.png and 1.color.jpg, or put them in "
    "folders called depth and color."
)

_DEPTH_FOLDERS = ("depth", "depths", "lowres_depth", "points", "clouds", "pointclouds")
PHOTO_FOLDERS = ("color", "colour", "rgb", "image", "images", "lowres_wide")
_CAMERA_FOLDERS = ("camera", "cameras", "calib", "intrinsic", "intrinsics", "lowres_wide_intrinsics")
_CAMERA_SUFFIXES = (".json", ".yaml", ".yml", ".txt", ".csv", ".pincam")

_DEPTH = re.compile(r"(?:raw|aligned)?[_-]?depth(?:[_-]?(?:raw|aligned))?")
PHOTO = re.compile(r"colou?r|rgb|photo")
_CAMERA = re.compile(
    r"camera(?:[_-]?(?:info|matrix))?|intrinsics?|calib(?:ration)?|metadata|^k$|^cam(?:_k|_params?)?$"
)
_ROLE = re.compile("|".join((_DEPTH.pattern, PHOTO.pattern, _CAMERA.pattern, "frame|image|img")))
_DIGITS = re.compile(r"[0-9]+")
_POSE = re.compile(r"(?<![a-z])pose(?![a-z])")
AUXILIARY = re.compile(
    r"(?<![a-z])(?:conf|confidence|masks?|labels?|pose|extrinsics?|trajectory|vis|preview)(?![a-z])"
)
"""Words in the names of files that describe a frame and are not one."""


@dataclass(frozen=True)
class FrameFiles:
    """The arguments of `Frame.read` for one frame."""

    name: str
    depth: Path
    """A depth image or a cloud."""
    color: Path | None = None
    camera: Path | None = None


def find_frames(path: str | Path) -> list[FrameFiles]:
    """Returns a file as one frame, or a folder's `list_frames`. Raises `InputError` if there are none."""
    path = Path(path)
    with error_context(path):
        if not path.is_dir():
            path.stat()
            is_snapshot = path.suffix.lower() == RAW_SUFFIX
            return [FrameFiles(path.stem, path, camera=metadata_file(path) if is_snapshot else None)]
        if not (frames := list_frames(path)):
            raise InputError(NO_FRAMES)
        return frames


def list_frames(folder: Path) -> list[FrameFiles]:
    """Returns a folder's depth images and clouds in natural order, each with its photo and camera if any.

    Files belong together if their names are the same but for words such as `depth` and `color`. They may lie
    side by side, or in folders called `depth`, `color` and `camera`. Other subfolders are not searched.
    """
    entries = _listing(folder)
    beside = _without_auxiliary(entries)
    groups = [_in_folder(entries, (name,), DEPTH_SUFFIXES + CLOUD_SUFFIXES) for name in _DEPTH_FOLDERS]
    groups += _depths_among(beside, is_alone=not any(groups))
    # One frame may be stored in several forms, as in a labelCloud project. The first is taken.
    depths: list[_File] = []
    for group in groups:
        stems = {depth.stem for depth in depths}
        depths += [file for file in group if file.stem not in stems]
    photos = _in_folder(entries, PHOTO_FOLDERS, PHOTO_SUFFIXES)
    cameras = _in_folder(entries, _CAMERA_FOLDERS, _CAMERA_SUFFIXES)
    return _pair(
        depths, photos, _photos_among(beside, depths), cameras, _with_suffix(beside, _CAMERA_SUFFIXES)
    )


def natural_order(name: str) -> str:
    """A sort key that puts 2 before 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name.lower())


def find_poses(folder: Path, frames: list[FrameFiles]) -> list[Path | None]:
    """Returns each frame's pose file, such as `1.pose.txt` or `pose/1.txt`, or None where it has none."""
    entries = _listing(folder)
    beside = [each for each in _with_suffix(entries, (".txt",)) if _POSE.search(each.stem.lower())]
    files = _in_folder(entries, ("pose", "poses"), (".txt",)) or beside
    by_key = {file._replace(stem=_POSE.sub(" ", file.stem.lower())).key: file.path for file in files}
    return [by_key.get(_File(folder, frame.name, "").key) for frame in frames]


def find_common_camera(folder: Path) -> Path | None:
    """Returns the one camera file that lies in the folder itself, or None."""
    texts = _with_suffix(_listing(folder), _CAMERA_SUFFIXES)
    names = ((each, each.stem.lower()) for each in texts)
    return _best_camera([each for each, name in names if _CAMERA.search(name) and "trajectory" not in name])


class _File(NamedTuple):
    """A file's folder, stem and suffix. Making a `Path` for each would slow down large datasets."""

    folder: Path
    stem: str
    suffix: str

    @property
    def path(self) -> Path:
        return self.folder / (self.stem + self.suffix)

    @property
    def key(self) -> str:
        """The name without words such as `depth` and `color`. The files of one frame share it."""
        if self.stem.isdigit():
            return self.stem
        return " ".join(re.findall(r"[^\W_]+", _ROLE.sub(" ", self.stem.lower())))


class _FileMatcher:
    """Finds the files that go with a depth file: those of the same stem, or else of the same key."""

    def __init__(self, files: list[_File]) -> None:
        self._by_stem, self._by_key = defaultdict(list), defaultdict(list)
        for file in files:
            self._by_stem[file.stem].append(file)
            self._by_key[file.key].append(file)

    def of(self, depth: _File) -> list[_File]:
        return self._by_stem.get(depth.stem) or self._by_key.get(depth.key, [])


def _pair(
    depths: list[_File],
    photos: list[_File],
    photos_beside: list[_File],
    cameras: list[_File],
    texts: list[_File],
) -> list[FrameFiles]:
    """`photos` and `cameras` lie in their own folders, and `texts`, of any content, beside the frames."""
    cameras = cameras + [each for each in texts if _CAMERA.search(each.stem.lower())]
    keys = {depth.key for depth in depths} - {""}
    common = _best_camera(
        [each for each in cameras if each.key not in keys and _CAMERA.search(each.stem.lower())]
    )
    photo_of, photo_beside, camera_of, text_of = map(_FileMatcher, (photos, photos_beside, cameras, texts))
    image_keys = {depth.key for depth in depths if depth.suffix.lower() not in CLOUD_SUFFIXES}
    lone_photo = _lone_photo(depths, photos or photos_beside)
    frames: dict[str, FrameFiles] = {}
    for depth in depths:
        if depth.stem in frames:
            raise InputError(
                f"{frames[depth.stem].depth.name} and {depth.path.name} would both be the frame "
                f"{depth.stem}. Keep one in this folder, or give the file itself."
            )
        is_image = depth.suffix.lower() not in CLOUD_SUFFIXES
        matches = photo_of.of(depth) or photo_beside.of(depth) or (lone_photo if is_image else [])
        if len(matches) > 1:
            first, second, *_ = (match.path.name for match in matches)
            raise InputError(f"{first} and {second} both go with {depth.path.name}. Keep one.")
        # A text file that only shares the frame's name may be its labels.
        camera = _best_camera(camera_of.of(depth)) or common or _best_camera(text_of.of(depth))
        # A cloud beside its depth image may be in any axes, so the photo is only the image's.
        if not is_image and (depth.key in image_keys or not (matches and camera)):
            matches, camera = [], None
        if depth.suffix.lower() == RAW_SUFFIX and metadata_file(depth.path).is_file():
            # The Viewer's photo is another camera's, and it saves nothing that would align the two.
            matches, camera = [], metadata_file(depth.path)
        frames[depth.stem] = FrameFiles(depth.stem, depth.path, matches[0].path if matches else None, camera)
    return list(frames.values())


def _lone_photo(depths: list[_File], photos: list[_File]) -> list[_File]:
    """Returns the only photo if there is only one depth image: they go together, whatever their names."""
    clouds = _with_suffix(depths, CLOUD_SUFFIXES)
    if len(photos) != 1 or len(depths) - len(clouds) != 1 or photos[0].key in {each.key for each in clouds}:
        return []
    # A PNG of 16-bit grey is more likely another frame's depth.
    with suppress(OSError), photos[0].path.open("rb") as file:
        if file.read(26)[24:] == b"\x10\x00" and photos[0].suffix.lower() == ".png":
            return []
    return photos


def _without_auxiliary(entries: list[_File]) -> list[_File]:
    """Drops masks, poses and so on, but keeps a frame with such a word in its own name, like `conf_room`."""
    suspects = {entry for entry in entries if AUXILIARY.search(entry.stem.lower())}
    keys = {entry.key for entry in entries if entry not in suspects} if suspects else set()

    def is_frame(entry: _File) -> bool:
        stem, suffix = entry.stem.lower(), entry.suffix.lower()
        rest = entry._replace(stem=AUXILIARY.sub(" ", stem)).key
        if not rest or rest in keys or suffix in _CAMERA_SUFFIXES:
            return False
        has_role = _DEPTH.search(stem) or PHOTO.search(stem)
        return suffix in CLOUD_SUFFIXES or bool(has_role and any(map(str.isalpha, rest)))

    return [entry for entry in entries if entry not in suspects or is_frame(entry)]


def _depths_among(entries: list[_File], *, is_alone: bool) -> list[list[_File]]:
    """Returns the depth images and clouds that lie side by side, in groups from the most certain down.

    Files that could be something else count only if `is_alone`, meaning that there is no depth folder.
    """
    raws = {entry.stem for entry in _with_suffix(entries, (RAW_SUFFIX,))}
    # In a RealSense snapshot, the PNG of a .raw's name is a coloured picture of it.
    images = [
        each
        for each in _with_suffix(entries, DEPTH_SUFFIXES)
        if each.suffix.lower() != ".png" or each.stem not in raws
    ]
    named = [image for image in images if _DEPTH.search(image.stem.lower())]
    if named or not is_alone:
        return [named, _with_suffix(entries, SELF_DESCRIBING_CLOUDS)]
    arrays = _with_suffix(
        [each for each in entries if not _CAMERA.search(each.stem.lower())], (".npy", ".exr", *CLOUD_SUFFIXES)
    )
    # With no word to tell them apart, whatever could be depth is, and a JPEG of the same name is its photo.
    return [arrays or [image for image in images if not PHOTO.search(image.stem.lower())]]


def _photos_among(entries: list[_File], depths: list[_File]) -> list[_File]:
    taken = set(depths)
    return [
        each
        for each in _with_suffix(entries, PHOTO_SUFFIXES)
        if each not in taken and not _DEPTH.search(each.stem.lower())
    ]


def _best_camera(candidates: list[_File]) -> Path | None:
    """Returns the only candidate, or `camera.json`, or the depth camera's. Otherwise None."""
    if len(candidates) > 1:
        own = [each for each in candidates if (each.stem + each.suffix).lower() == "camera.json"]
        candidates = own or [each for each in candidates if "depth" in each.stem.lower()]
    return candidates[0].path if len(candidates) == 1 else None


def _listing(folder: Path) -> list[_File]:
    """Lists a folder in natural order, without hidden files."""
    names = [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208
    names.sort(key=natural_order)
    return [_File(folder, *os.path.splitext(name)) for name in names]  # noqa: PTH122


def _with_suffix(entries: list[_File], suffixes: tuple[str, ...]) -> list[_File]:
    return [entry for entry in entries if entry.suffix.lower() in suffixes]


def _in_folder(entries: list[_File], names: tuple[str, ...], suffixes: tuple[str, ...]) -> list[_File]:
    """Lists the files with these suffixes in the first of the named subfolders that exists."""
    folders = (entry.path for name in names for entry in entries if entry.stem.lower() == name)
    folder = next(filter(Path.is_dir, folders), None)
    return [] if folder is None else _with_suffix(_listing(folder), suffixes)
