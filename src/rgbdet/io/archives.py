"""Files that may lie in a folder or inside a zip archive."""

import os
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from threading import Lock
from zipfile import ZipFile

from rgbdet.io.reading import decoding, error_context, read_bytes

_MAX_BYTES = 2**30
"""Far above any one image or MATLAB file of a dataset. It bounds what a damaged archive can unpack to."""
_opening = Lock()


@dataclass(frozen=True)
class Location:
    """A path, or a member of the zip archive at that path. It can be pickled, and read from any thread."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return str(self.path / (self.member or ""))

    def __truediv__(self, name: str) -> "Location":
        if self.member is None:
            return Location(self.path / name)
        return Location(self.path, f"{self.member}/{name}".lstrip("/"))

    def is_file(self) -> bool:
        """Whether the file or the archive's member exists."""
        return self.path.is_file() if self.member is None else self.member in _archive(self.path).NameToInfo

    def open(self) -> BytesIO:
        """Reads the whole file into a buffer, whose `name` is this location for error messages."""
        with error_context(str(self)), decoding("a whole file", f"Download or copy {self.path.name} again"):
            if self.member is None:
                file = BytesIO(read_bytes(self.path, _MAX_BYTES))
            elif (archive := _archive(self.path)).getinfo(self.member).file_size > _MAX_BYTES:
                raise ValueError(f"it unpacks to over {_MAX_BYTES >> 20} MB")
            else:
                file = BytesIO(archive.read(self.member))
        file.name = str(self)
        return file


def members(path: Path) -> list[str]:
    """Returns the names in a zip archive, without the `__MACOSX` copies that macOS adds."""
    return [name for name in _archive(path).namelist() if not name.startswith("__MACOSX/")]


def _archive(path: Path) -> ZipFile:
    status = path.stat()
    with _opening:
        return _open_archive(path, status.st_mtime_ns, status.st_size, os.getpid())


# Forked processes must not share one file position, so each opens the archive for itself.
@lru_cache(maxsize=4)
def _open_archive(path: Path, _modified: int, _size: int, _process: int) -> ZipFile:
    with error_context(path), decoding("a whole zip archive", "Finish or repeat its download"):
        return ZipFile(path)
