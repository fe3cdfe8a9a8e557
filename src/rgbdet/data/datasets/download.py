"""The official SUN RGB-D download, with each of its parts zipped or unpacked."""

import logging
from collections.abc import Iterator
from pathlib import Path

from rgbdet.data.datasets.raw_frames import RawFrames
from rgbdet.errors import InputError
from rgbdet.io.archives import Location, members
from rgbdet.io.sunrgbd import LABEL_SETS
from rgbdet.io.sunrgbd_metadata import SENSORS, read_entries, read_split

log = logging.getLogger(__name__)

_FRAMES = "the frames"
_SPLIT, _V1 = "allsplit.mat", "SUNRGBDMeta.mat"
_V2_3D, _V2_2D = "SUNRGBDMeta3DBB_v2.mat", "SUNRGBDMeta2DBB_v2.mat"
_DOWNLOAD_OF = {
    _FRAMES: "SUNRGBD.zip",
    _SPLIT: "SUNRGBDtoolbox.zip",
    _V1: "SUNRGBDtoolbox.zip",
    _V2_3D: _V2_3D,
    _V2_2D: _V2_2D,
}
# How many folders deep the parts are looked for, as unpacking often adds a level or two.
_LEVELS = 4


class Download(RawFrames):
    """The download, read in place.

    Args:
        root: its folder.
        parts: from `find_download`.
        labels: `v1`, `v2` or `v2-complete`; None for `v2`.
    """

    description = "the SUN RGB-D download"

    def __init__(self, root: Path, parts: dict[str, Location], labels: str | None) -> None:
        labels = labels or "v2"
        needed = [_FRAMES, _SPLIT, *([_V1] if labels == "v1" else [_V2_3D, _V2_2D])]
        if missing := [_DOWNLOAD_OF[part] for part in needed if part not in parts]:
            raise InputError(
                f"{root} lacks {' and '.join(dict.fromkeys(missing))}, which the labels {labels} need. Put "
                "the files from https://rgbd.cs.princeton.edu side by side in one folder, zipped or unpacked."
            )
        log.info("Reading SUN RGB-D's metadata.")
        file_3d, file_2d = (parts[_V1], None) if labels == "v1" else (parts[_V2_3D], parts[_V2_2D])
        entries = {f"{id_:06}": entry for id_, entry in enumerate(read_entries(file_3d, file_2d, labels), 1)}
        super().__init__(root, parts[_FRAMES], entries)
        self.label_set = LABEL_SETS[labels]
        self.splits = {
            split: [name for name, entry in entries.items() if entry.folder in folders]
            for split, folders in read_split(parts[_SPLIT]).items()
        }

        # Missing frames are refused, since scores on a part of a split could be taken for the official ones.
        if unlisted := len(entries) - sum(map(len, self.splits.values())):
            raise InputError(
                f"{parts[_SPLIT]} does not fit {file_3d}: it leaves out {unlisted} of {len(entries)} "
                "frames. Download both again."
            )
        files = (parts[_FRAMES] / path for entry in entries.values() for path in (entry.depth, entry.photo))
        if absent := [file for file in files if not file.is_file()]:
            raise InputError(
                f"{absent[0]} is missing ({len(absent)} of {2 * len(entries)} images are). Unpack "
                "SUNRGBD.zip in full, or put the zip itself there."
            )
        if labels != "v2-complete" and (left_out := sum(entry.left_out for entry in entries.values())):
            log.info(
                f"{self.label_set} leaves out {left_out} boxes, as published scores do: a frame's list ends "
                "where its 2D and 3D lists disagree. --labels v2-complete has every box of version 2."
            )


def find_download(source: Path) -> dict[str, Location]:
    """The parts of the download in `source`, or beside it if it is one of them. Empty if it holds none."""
    found = list(_parts(source, _LEVELS))
    if source.name.startswith("SUNRGBD") and 0 < len(dict(found)) < len(_DOWNLOAD_OF):
        found += _parts(source.parent, _LEVELS)
    # Archives are preferred, since an unpacked copy may be incomplete. Otherwise the first found is used.
    found.sort(key=lambda item: item[1].member is None)
    return dict(reversed(found))


def _parts(path: Path, levels: int) -> Iterator[tuple[str, Location]]:
    if path.name in _DOWNLOAD_OF and path.is_file():
        yield path.name, Location(path)
    elif path.suffix.lower() == ".zip" and path.name.upper().startswith("SUNRGBD") and path.is_file():
        yield from _zipped_parts(path)
    elif path.is_dir():
        if any((path / sensor).is_dir() for sensor in SENSORS):
            yield _FRAMES, Location(path)
        for child in sorted(path.iterdir()) if levels else ():
            if _may_lead_to_part(child.name):
                yield from _parts(child, levels - 1)


def _may_lead_to_part(name: str) -> bool:
    return name[0] != "." and ("SUNRGBD" in name.upper() or name in ("Metadata", _SPLIT))


def _zipped_parts(path: Path) -> Iterator[tuple[str, Location]]:
    has_frames = False
    for member in members(path):
        *folders, name = member.split("/")
        if name in _DOWNLOAD_OF:
            yield name, Location(path, member)
        elif not has_frames and (depths := [i for i, folder in enumerate(folders) if folder in SENSORS]):
            has_frames = True
            yield _FRAMES, Location(path, "/".join(folders[: depths[0]]))
