"""The models that have a name, and fetching them."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw
from rgbdet.io.atomic import atomic_path
from rgbdet.io.hub import cache_folder

logger = logging.getLogger(__name__)


BUNDLED_FILE = Path(__file__).with_name("bundled.safetensors")

KNOWN_YAWS: dict[str, Yaw] = {"4483c0c0": "cw", "bf11f014": "ccw", "d44dcb66": "cw", "1bcd1b97": "ccw"}
"""By the start of a file's SHA-256. mmdetection3d changed the sign, and its files do not state it."""

_OPENMMLAB = "https://download.openmmlab.com/mmdetection3d/v1.0.0_models"
_RESEARCH = "trained on SUN RGB-D, which is offered for research"


@dataclass(frozen=True)
class Published:
    """A row of `rgbdet models`."""

    name: str
    score: str
    """The publisher's own, on all of SUN RGB-D: mAP at IoU 0.25 / 0.5 unless it says otherwise."""
    terms: str
    address: str
    """The file, or else the page that links to it."""
    sha256: str = ""
    """The hash, or as much of its start as is published."""

    @property
    def is_direct(self) -> bool:
        """Whether `address` is the file itself, so that it can be downloaded."""
        return self.address.endswith(".pth")


BUNDLED = Published(
    "bundled",
    "69.8 / 45.9 on 425 frames of NYU Depth v2, which is not comparable with those below",
    "trained on NYU Depth v2, which is offered for research; its DINOv2 is Apache-2.0",
    BUNDLED_FILE.name,
)
BUNDLED_FAST = replace(BUNDLED, name="bundled-fast", score="66.6 / 43.7 on the same, in under half the time")
"""The same file, which `read_model` gives half the photo's sides, points, seeds and boxes."""
PAPER_MODELS = {
    name: replace(BUNDLED, name=name, score=f"{score} on the same", address=f"{name}.safetensors")
    for name, score in (("demf-small", "58.5 / 30.5"), ("tsff-small", "57.4 / 24.8"))
}
"""The papers' models at a size for a CPU. Their files are beside the bundled one."""


def _openmmlab(name: str, score: str, folder: str, config: str, stamp: str, sha256: str) -> Published:
    address = f"{_OPENMMLAB}/{folder}/{config}_sunrgbd-3d-10class/{config}_sunrgbd-3d-10class_{stamp}.pth"
    return Published(name, score, f"Apache-2.0; {_RESEARCH}", address, sha256)


PUBLISHED = {
    model.name: model
    for model in (
        _openmmlab(
            "votenet",
            "59.8 / 35.8",
            "votenet",
            "votenet_16x8",
            "20210820_162823-bf11f014",
            "bf11f0144c0cc1af590089aa93807bc69478175896179a554ade1f0522c15265",
        ),
        Published("demf-votenet", "65.5 / 46.1", f"MIT; {_RESEARCH}", "https://github.com/haoy945/DeMF"),
        Published("deformable-detr", "none given", f"MIT; {_RESEARCH}", "https://github.com/haoy945/DeMF"),
        _openmmlab(
            "imvotenet",
            "64.5 / none given",
            "imvotenet",
            "imvotenet_stage2_16x8",
            "20210819_192851-1bcd1b97",
            "1bcd1b97",
        ),
        _openmmlab(
            "faster-rcnn",
            "62.7 2D AP50",
            "imvotenet",
            "imvotenet_faster_rcnn_r50_fpn_2x4",
            "20210819_225618-62eba6ce",
            "62eba6ce",
        ),
        _openmmlab("fcaf3d", "63.8 / 47.3", "fcaf3d", "fcaf3d_8x2", "20220805_165017", ""),
        Published(
            "demf-fcaf3d",
            "67.5 / 51.1",
            f"MIT; {_RESEARCH}",
            "https://github.com/haoy945/DeMF/tree/DeMF_fcaf",
        ),
    )
}


def locate(model: str | Path | None) -> Path:
    """The file for a name, a path or a training run's folder; with none, the bundled model's."""
    if (
        model in (BUNDLED.name, BUNDLED_FAST.name, *PAPER_MODELS, *PUBLISHED)
        and Path(str(model), "best.safetensors").is_file()
    ):
        raise InputError(
            f"{model} is both a model's name and a run in this folder. Write ./{model} for the run, "
            "or rename the run to get the named model."
        )
    if model in (None, BUNDLED.name, BUNDLED_FAST.name):
        return BUNDLED_FILE
    if isinstance(model, str) and model in PAPER_MODELS:
        return Path(__file__).with_name(PAPER_MODELS[model].address)
    if isinstance(model, str) and model in PUBLISHED:
        return fetch(PUBLISHED[model])
    path = Path(model).expanduser()
    path = path / "best.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"There is no model {path}. Give a file, a run's folder, or a name from `rgbdet models`."
        )
    return path


def sha256_of(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    import pooch

    return pooch.file_hash(str(path))


def fetch(model: Published) -> Path:
    """Gives a model's cached file, downloading it if need be. Only a verified file enters the cache."""
    import pooch

    if not model.is_direct:
        raise InputError(
            f"{model.name} has no direct address. Download it from the link at {model.address}, "
            "and pass the file as the model."
        )
    cache = cache_folder()
    path = cache / model.address.rsplit("/", 1)[-1]
    if path.is_file() and sha256_of(path).startswith(model.sha256):
        return path
    logger.info("Fetching %s to %s. This happens once.", model.address, cache)
    with atomic_path(path) as partial:
        try:
            pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16)(model.address, str(partial), None)
        except OSError as error:
            raise InputError(
                f"Could not fetch {model.address} ({error.strerror or type(error).__name__}). "
                "Download it by other means, and pass the file as the model."
            ) from None
        if not sha256_of(partial).startswith(model.sha256):
            raise InputError(
                f"{model.address} is not the published file: its SHA-256 differs. Try again later."
            )
    return path
