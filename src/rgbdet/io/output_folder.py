"""A folder of results, in which nothing is replaced but our own untouched output for the same input."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock

from rgbdet.errors import InputError
from rgbdet.io.atomic import write_files, writing

_LEDGER = ".written"


class OutputFolder:
    """Keeps a hidden ledger with a digest of each file that it writes. Any other file is somebody's work.

    Each machine of a job appends to its own ledger, as appending is not atomic on network disks.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._ledger = root / f"{_LEDGER}-{_digest(platform.node())[:8].decode()}"
        self._written = {
            digest for path in root.glob(f"{_LEDGER}-*") for digest in re.findall(rb"\w+", path.read_bytes())
        }
        self._lock = Lock()

    def create(self) -> None:
        """Makes the folder and its ledger now, to find out early whether it can be written."""
        try:
            self._record(set())
            # A ledger that is there already can be added to even in a read-only folder.
            TemporaryFile(dir=self.root).close()
        except OSError as error:
            raise InputError(
                f"Cannot write in {self.root}: {error.strerror}. Choose another --out."
            ) from None

    def objection(self, name: str, origin: Path | None = None) -> str | None:
        """Why this file must be kept, if it must. `origin` is the input that its replacement comes from."""
        path = self.root / name
        if not path.exists():
            return None
        own, same_input = self._digests(name, path.read_bytes() if path.is_file() else b"", origin)
        if own not in self._written:
            return f"{path} was edited or is not rgbdet's"
        return None if same_input in self._written else f"{path} was made from another input than {origin}"

    def write(self, files: Mapping[str, bytes | None], origin: Path | None = None) -> None:
        """Writes files by their relative paths: all of them, or none if any must be kept.

        None in place of the content removes what an earlier run left there.
        """
        for name in files:
            if objection := self.objection(name, origin):
                raise InputError(
                    f"{objection}, so it and the files that go with it are kept as they are. "
                    "To replace them, delete them; or choose another --out."
                )
        new = {name: content for name, content in files.items() if content is not None}
        # The ledger comes first, so that an interruption cannot leave a file of ours unlisted.
        with writing(self.root):
            self._record({digest for item in new.items() for digest in self._digests(*item, origin)})
        write_files({self.root / name: content for name, content in new.items()})
        for name in files.keys() - new.keys():
            (self.root / name).unlink(missing_ok=True)

    def _digests(self, name: str, content: bytes, origin: Path | None) -> tuple[bytes, bytes]:
        """Of the file, and of the file with its origin."""
        # With the name, since copying one frame's labels over another's is a correction too.
        own = _digest(name, content)
        if origin is None:
            return own, own
        place = str(origin.resolve())
        # Relative, so that the two folders can be moved together. Windows has no path between drives.
        with suppress(ValueError):
            place = os.path.relpath(place, self.root.resolve())
        return own, _digest(place, own)

    def _record(self, digests: set[bytes]) -> None:
        with self._lock:
            self.root.mkdir(parents=True, exist_ok=True)
            with self._ledger.open("ab") as ledger:
                ledger.writelines(b"\n" + digest for digest in digests - self._written)
            self._written |= digests


def _digest(name: str, content: bytes = b"") -> bytes:
    digest = sha256(ascii(name).encode())
    digest.update(content)
    return digest.hexdigest()[:32].encode()
