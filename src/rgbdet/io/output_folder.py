"""A folder of results, in which nothing is replaced but our own untouched output for the same input."""

import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock

from filelock import FileLock

from rgbdet.errors import InputError, writing
from rgbdet.io.atomic import write_files

Origin = Path | str
"""The input that a result comes from: its file or folder, or a digest of its arrays."""

_LEDGER = ".written"
_FINGERPRINT_BYTES = 1 << 20


class EditedError(InputError):
    """Somebody has worked on a file, so it is kept. A job can go on to its other files."""


class OtherInputError(InputError):
    """A file holds the results for another input, so it is kept."""


def holds_results(folder: Path) -> bool:
    """Whether this folder has been used as an `OutputFolder`."""
    return (folder / f"{_LEDGER}.lock").exists()


class OutputFolder:
    """Keeps a hidden ledger with a digest of each file that it writes. Any other file is somebody's work.

    Threads and processes may share the folder. Each machine appends to its own ledger, as appending is not
    atomic on network disks.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._ledger = root / f"{_LEDGER}-{_digest(platform.node())[:8].decode()}"
        self._listed: set[bytes] = set()
        self._read_to: dict[Path, int] = {}
        self._lock = Lock()

    def create(self) -> None:
        """Makes the folder now, to find out early whether it can be written."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.root).close()
            self._ledger.touch()
        except OSError as error:
            raise InputError(
                f"Cannot write in {self.root}: {error.strerror}. Choose another --out."
            ) from None

    def is_replaceable(self, name: str) -> bool:
        """Whether this file is as we wrote it, or absent."""
        path = self.root / name
        return not path.exists() or (path.is_file() and self._lists({_digest(name, path.read_bytes())}))

    def check(self, name: str, origin: Origin | None = None) -> None:
        """Raises if this file must be kept. `origin` is the input that its replacement comes from."""
        path = self.root / name
        if not self.is_replaceable(name):
            raise EditedError(
                f"{path} was edited or is not rgbdet's, so it and the files that go with it are kept. "
                "To replace them, delete them; or choose another --out."
            )
        if origin and path.exists():
            own = _digest(name, path.read_bytes())
            if not self._lists({_digest(mark, own) for mark in self._fingerprints(origin)}):
                raise OtherInputError(
                    f"{path} was made from another input than {origin}, whose results would be lost. "
                    "Give each input its own --out, or delete the old results."
                )

    def write(self, files: Mapping[str, bytes | None], origin: Origin | None = None) -> None:
        """Writes files by their relative paths: all of them, or none if any must be kept.

        None in place of the content removes what an earlier run left there.
        """
        new = {name: content for name, content in files.items() if content is not None}
        digests = [_digest(*item) for item in new.items()]
        digests += [
            _digest(mark, own) for mark in (self._fingerprints(origin) if origin else ()) for own in digests
        ]
        write_files(
            {self.root / name: content for name, content in new.items()},
            guard=self._replacing(files, origin, digests),
        )

    def remove(self, names: Iterable[str]) -> None:
        """Removes those of these files that are our own and untouched."""
        self.write(dict.fromkeys(filter(self.is_replaceable, names)))

    @contextmanager
    def _replacing(
        self, files: Mapping[str, bytes | None], origin: Origin | None, digests: list[bytes]
    ) -> Iterator[None]:
        # Threads queue at their own lock, since the file's is polled.
        with self._lock, FileLock(self.root / f"{_LEDGER}.lock").acquire(poll_interval=0.002):
            for name in files:
                self.check(name, origin)
            # The ledger comes first, so that an interruption cannot leave a file of ours unlisted.
            with writing(self.root), self._ledger.open("ab") as ledger:
                ledger.writelines(b"\n" + digest for digest in digests if digest not in self._listed)
            yield
            for name, content in files.items():
                if content is None:
                    (self.root / name).unlink(missing_ok=True)

    def _lists(self, digests: set[bytes]) -> bool:
        """Whether a ledger has one of these. They are read only when needed, and only what is new in them."""
        if self._listed.isdisjoint(digests):
            for path in self.root.glob(f"{_LEDGER}-*"):
                with path.open("rb") as ledger:
                    start = ledger.seek(self._read_to.get(path, 0))
                    self._listed.update((text := ledger.read()).split())
                # Another process may be in the middle of the last line.
                self._read_to[path] = start + max(text.rfind(b"\n"), 0)
        return not self._listed.isdisjoint(digests)

    def _fingerprints(self, origin: Origin) -> list[str]:
        """An input is the same if it is in the same place, or is the same file in another."""
        if isinstance(origin, str):
            return [origin]
        place = str(origin.resolve())
        # Relative, so that the two folders can be moved together. Windows has no path between drives.
        with suppress(ValueError):
            place = os.path.relpath(place, self.root.resolve())
        if not origin.is_file():
            return [place]
        with origin.open("rb") as file:
            start = file.read(_FINGERPRINT_BYTES)
        return [place, _digest(str(origin.stat().st_size), start).decode()]


def _digest(name: str, content: bytes = b"") -> bytes:
    """With the name, since copying one frame's labels over another's is a correction too."""
    digest = sha256(ascii(name).encode())
    digest.update(content)
    return digest.hexdigest()[:32].encode()
