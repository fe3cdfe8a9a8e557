"""The speed targets on one H100, in milliseconds a batch, and the reference implementation's times there."""

from typing import NamedTuple


class Target(NamedTuple):
    system: str
    work: str
    batch: int
    ms: float
    reference_ms: float | None = None
    gib: float | None = None

    def __str__(self) -> str:
        return f"{self.system}, {self.work}, {self.batch}"


TARGETS = [
    Target("votenet", "inference", 1, 3.7, 46.1),
    Target("votenet", "inference", 16, 7, 438),
    Target("demf-votenet", "inference", 1, 4.5, 85.2),
    Target("demf-votenet", "inference", 16, 32, 761),
    Target("imvotenet", "inference", 1, 11, 57.7),
    Target("imvotenet", "inference", 16, 55, 424),
    Target("fcaf3d", "inference", 1, 10),
    Target("demf-fcaf3d", "inference", 1, 12),
    Target("bundled", "inference", 1, 4.5),
    Target("votenet", "training", 16, 25, 156, 4),
    Target("demf-votenet", "training", 16, 55, 436, 6),
    Target("imvotenet", "training", 16, 55, 533, 6),
    Target("tsff", "training", 16, 55, 533, 6),
]
