"""Exporting a model as one ONNX file, from a camera's arrays to final boxes."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import torch

from rgbdet.detector import Classes, Detector
from rgbdet.errors import InputError
from rgbdet.geometry.box_tensors import wrap_angle
from rgbdet.geometry.boxes import Yaw
from rgbdet.io.atomic import write_bytes
from rgbdet.io.reading import missing_extra
from rgbdet.models.settings.architectures import DenseVoteNetSettings, VoteNetSettings
from rgbdet.workflows.bench.room import render
from rgbdet.workflows.onnx_file.graph import INPUT_NAMES, Outputs, WholeDetector

logger = logging.getLogger(__name__)

OPSET = 18
FORMAT_VERSION = 1
"""Of the inputs, outputs and metadata."""
MIN_SIDE, MAX_SIDE = 32, 4096

# Rounding can change a near tie in sampling, and with it many boxes. So one frame of a few has to agree.
_CHECK_FRAMES, _MIN_AGREEMENT = 3, 0.9
_TOLERANCE = 0.01
"""In metres, radians and score."""


def export_onnx(
    model: str | Path,
    path: str | Path,
    size: tuple[int, int],
    *,
    classes: Classes = None,
    yaw: Yaw | None = None,
) -> None:
    """Writes the file, once ONNX Runtime has given the same boxes from it as PyTorch does.

    Args:
        model, yaw: as for `Detector.load`.
        path: the file to write.
        classes: as for `Detector.with_classes`.
        size: the width and height of the frames that it will be given.
    """
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in size):
        raise InputError(
            f"Each side of --size is from {MIN_SIDE} to {MAX_SIDE} pixels, not {size[0]}x{size[1]}."
        )
    if Path(path).suffix != ".onnx" or Path(path).is_dir():
        raise InputError(f"{path} is not the name of an ONNX file. Give a name that ends in .onnx.")
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("Exporting", "onnx")
    detector = Detector.load(model, device="cpu", yaw=yaw, precision="float32", points_only_fallback=False)
    settings = detector.model.settings
    if not isinstance(settings, DenseVoteNetSettings | VoteNetSettings):
        raise InputError(
            f"{model} is a model of the kind {settings.__struct_config__.tag}, which cannot be exported. "
            "Export a bundled model, a VoteNet, or a fine-tuning of one."
        )
    detector = detector.with_classes(classes)
    logger.info("Exporting %s. This takes about a minute.", model)
    whole, frames = WholeDetector(detector, size).eval(), _made_up_frames(size)
    metadata = {
        "classes": json.dumps(detector.classes),
        "default_min_score": str(settings.selection.default_min_score),
        "rgbdet_format": str(FORMAT_VERSION),
    }
    with torch.no_grad():
        # This also fills the cache of position embeddings, which so become constants of the file.
        expected = [whole(*frame) for frame in frames]
        content = _convert(whole, frames[0], metadata)
    if (agreement := _agreement_in_runtime(content, frames, expected)) < _MIN_AGREEMENT:
        raise InputError(
            f"Only {agreement:.0%} of {model}'s boxes are the same in ONNX Runtime as in PyTorch, so "
            f"{path} was not written. Upgrade onnxscript and onnxruntime, and try again."
        )
    write_bytes(Path(path), content)


def _made_up_frames(size: tuple[int, int]) -> list[tuple[torch.Tensor, ...]]:
    """The file's inputs for one room, each time with other noise."""
    (millimetres, color, camera), rng = render(), np.random.default_rng(0)
    assert camera.upright_from_camera is not None
    up, camera = torch.tensor(camera.upright_from_camera[2]).float(), camera.resized(*size)
    depth = cv2.resize(millimetres, size, interpolation=cv2.INTER_NEAREST) / 1000
    intrinsics = torch.tensor([camera.fx, camera.fy, camera.cx, camera.cy]).float()
    depths = (torch.tensor(depth * rng.normal(1, 0.001, depth.shape)).float() for _ in range(_CHECK_FRAMES))
    return [(each, torch.from_numpy(cv2.resize(color, size)), intrinsics, up) for each in depths]


def _convert(whole: WholeDetector, frame: tuple[torch.Tensor, ...], metadata: dict[str, str]) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass
    from onnxscript.optimizer import fold_constants, remove_unused_nodes

    # The exporter's remarks are about its own workings.
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            whole,
            frame,
            input_names=INPUT_NAMES,
            output_names=Outputs._fields,
            opset_version=OPSET,
            verbose=False,
            optimize=False,
        )
    assert program is not None
    # The rest of the exporter's optimiser takes as long as the export, and runtimes do that work themselves.
    fold_constants(program.model)
    remove_unused_nodes(program.model)
    # Each node would otherwise carry a stack trace, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def _agreement_in_runtime(
    content: bytes, frames: list[tuple[torch.Tensor, ...]], expected: list[Outputs]
) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    feeds = ({name: x.numpy() for name, x in zip(INPUT_NAMES, frame, strict=True)} for frame in frames)
    found = (Outputs(*map(torch.from_numpy, session.run(None, feed))) for feed in feeds)
    return max(map(agreement, found, expected))


def agreement(first: Outputs, second: Outputs) -> float:
    """The share of both sides' boxes that the other side has too, with the same label and score."""
    a, b = (
        torch.cat([x.boxes, x.scores[:, None], x.labels[:, None]], 1)[x.scores != 0] for x in (first, second)
    )
    errors = a[:, None] - b
    errors[..., 6] = wrap_angle(errors[..., 6])
    is_same = (errors.abs() < _TOLERANCE).all(-1)
    return int(is_same.any(0).sum() + is_same.any(1).sum()) / (len(a) + len(b)) if len(a) + len(b) else 1.0
