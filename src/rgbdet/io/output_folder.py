"""A folder of results. A file there is replaced only if it is unedited and comes from the same input."""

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
"""With its size, this much of a file's start tells it from another input, without reading a whole bag."""


class EditedError(InputError):
    """A file was edited or is not rgbdet's, so it is kept. A job can go on to its other files."""


class OtherInputError(InputError):
    """A file holds the results for another input, so it is kept."""


def holds_results(folder: Path) -> bool:
    """Whether this folder has been used as an `OutputFolder`."""
    return (folder / f"{_LEDGER}.lock").exists()


class OutputFolder:
    """Writes results, and records each file's digest in a hidden ledger to recognise it later.

    Threads and processes may share the folder. Each machine has its own ledger, because appending is not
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
        """Whether the file at this relative path is absent, or unchanged since rgbdet wrote it."""
        path = self.root / name
        return not path.exists() or (path.is_file() and self._lists({_digest(name, path.read_bytes())}))

    def check(self, name: str, origin: Origin | None = None) -> None:
        """Raises if the file at the relative path `name` must be kept.

        Raises:
            EditedError: if it was edited, or was not written by rgbdet.
            OtherInputError: if it holds the results for another input than `origin`.
        """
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
        """Writes all these files, or none if `check` refuses any.

        Args:
            files: the content for each relative path. None removes what an earlier run left there.
            origin: the input that they come from.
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
        """Removes those of these relative paths that are replaceable."""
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
        """Whether a ledger has one of these digests. Only the ledgers' new lines are read."""
        if self._listed.isdisjoint(digests):
            for path in self.root.glob(f"{_LEDGER}-*"):
                with path.open("rb") as ledger:
                    start = ledger.seek(self._read_to.get(path, 0))
                    self._listed.update((text := ledger.read()).split())
                # Another process may be in the middle of the last line.
                self._read_to[path] = start + max(text.rfind(b"\n"), 0)
        return not self._listed.isdisjoint(digests)

    def _fingerprints(self, origin: Origin) -> list[str]:
        """Returns strings that identify an input: its path, and its content in case it is moved."""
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
    """Hashes the name too, since copying one frame's labels over another's is also an edit."""
    digest = sha256(ascii(name).encode())
    digest.update(content)
    return digest.hexdigest()[:32].encode()
