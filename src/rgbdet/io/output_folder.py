"""A folder of results, in which nothing is replaced but our own untouched output."""

import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from threading import Lock

from rgbdet.errors import InputError
from rgbdet.io.atomic import atomic_path

_LEDGER = ".written"


class OutputFolder:
    """Keeps a hidden ledger with a digest of each file that it writes. Any other file is somebody's work.

    Each process of a job appends to its own ledger, as appending is not atomic on network disks.
    """

    def __init__(self, root: Path, process: int = 0) -> None:
        self.root = root
        self._ledger = root / f"{_LEDGER}-{process}"
        self._written = {
            digest for path in root.glob(f"{_LEDGER}-*") for digest in re.findall(rb"\w+", path.read_bytes())
        }
        self._lock = Lock()

    def create(self) -> None:
        """Makes the folder and its ledger now, to find out early whether it can be written."""
        try:
            self._record(set())
        except OSError as error:
            raise InputError(
                f"Cannot write in {self.root}: {error.strerror}. Choose another --out."
            ) from None

    def may_write(self, name: str) -> bool:
        path = self.root / name
        return not path.exists() or (path.is_file() and _digest(name, path.read_bytes()) in self._written)

    def write(self, files: Mapping[str, bytes | None]) -> None:
        """Writes files by their relative paths: all of them, or none if any is somebody's work.

        None in place of the content removes what an earlier run left there.
        """
        for name in files:
            if not self.may_write(name):
                raise InputError(
                    f"{self.root / name} was edited or is not rgbdet's, so it and the frame's other files "
                    "there are kept as they are. To replace them, delete it; or choose another --out."
                )
        # The ledger comes first, so that an interruption cannot leave a file of ours unlisted.
        self._record({_digest(name, content) for name, content in files.items() if content is not None})
        for name, content in files.items():
            if content is None:
                (self.root / name).unlink(missing_ok=True)
            else:
                with atomic_path(self.root / name) as partial:
                    partial.write_bytes(content)

    def _record(self, digests: set[bytes]) -> None:
        with self._lock:
            self.root.mkdir(parents=True, exist_ok=True)
            with self._ledger.open("ab") as ledger:
                ledger.writelines(b"\n" + digest for digest in digests - self._written)
            self._written |= digests


def _digest(name: str, content: bytes) -> bytes:
    # With the name, since copying one frame's labels over another's is a correction too.
    digest = sha256(ascii(name).encode())
    digest.update(content)
    return digest.hexdigest()[:32].encode()
