"""A folder of frames whose photos were labelled in LabelMe, or in a tool that exports COCO's format."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgbdet.data.datasets.labelled_files import LabelledFiles
from rgbdet.data.datasets.splits import read_names
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.clicks import Click, PhotoLabels, kind_of, read_coco, read_labelme
from rgbdet.io.folders import PHOTO_FOLDERS, find_frames

log = logging.getLogger(__name__)


class ClickedPhotos(LabelledFiles):
    """The frames in `root` whose photos have labels in `files`, which `find_click_files` gives."""

    description = "photos labelled in LabelMe's or COCO's format"

    def __init__(self, root: Path, files: dict[Path, str]) -> None:
        frames = find_frames(root)
        frame_of = {each.color.stem: each.name for each in frames if each.color}
        self._photos: dict[str, PhotoLabels] = {}
        paths: dict[str, Path] = {}
        for path, kind in files.items():
            photos = read_coco(path) if kind == "coco" else {path.stem: PhotoLabels(read_labelme(path), [])}
            for stem, labels in photos.items():
                if stem not in frame_of:
                    raise InputError(
                        f"{path} labels the photo {stem!r}, which no frame in {root} has. Add that photo "
                        "and its depth, or remove its labels."
                    )
                if (other := paths.setdefault(frame_of[stem], path)) != path:
                    raise InputError(f"{other} and {path} both label the photo {stem!r}. Keep one.")
                self._photos[frame_of[stem]] = labels
        if not paths:
            raise InputError(f"{next(iter(files))} lists no photos. Export it again, with its images.")
        super().__init__(root, frames, paths)
        listing = root / "classes.txt"
        self._choose_classes(listing, read_names(listing) if listing.is_file() else None)

    def _labels_of(self, name: str) -> tuple[Boxes, dict[str, Any]]:
        return replace(Boxes.from_labels(), unlabelled=tuple(self._photos[name].unlabelled)), {}

    def _clicks_of(self, name: str) -> list[Click]:
        return self._photos[name].clicks

    def _states_up(self, name: str) -> bool:
        return False


def find_click_files(root: Path) -> dict[Path, str]:
    """LabelMe's and COCO's files in `root`, beside its photos, or in labels/ or annotations/, with kinds.

    A dataset whose labels/ is in another format has none: tools export COCO's beside their own.
    """
    first = next((root / "labels").glob("[!._]*.json"), None)
    if first and not kind_of(first):
        if stray := next((each for folder in PHOTO_FOLDERS for each in _json_files(root / folder)), None):
            log.warning(
                "%s is not read, since %s has labels. Move those away to use it.", stray, first.parent
            )
        return {}
    paths = (
        each
        for folder in ("", "labels", "annotations", *PHOTO_FOLDERS)
        for each in _json_files(root / folder)
    )
    return {path: kind for path in paths if (kind := kind_of(path))}


def _json_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.json") if path.is_file())
