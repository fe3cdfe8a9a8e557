"""Looking inside a model as it detects: where DeMF reads the photo, and what becomes of the votes."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rgbdet.detector import Detector
from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.output_folder import EditedError, OutputFolder
from rgbdet.models.attention import DecoderLayer, DeformableAttention
from rgbdet.models.detector_stream import DetectorStream
from rgbdet.models.system import System
from rgbdet.models.votenet import VoteOutputs, VotingSystem
from rgbdet.progress import track
from rgbdet.threads import map_ahead
from rgbdet.viz.fusion import Samples, Votes, VotesInBox, render_samples, render_votes
from rgbdet.viz.pictures import encode_png
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.recording import Recording


@dataclass(frozen=True)
class Explanation:
    """One frame's detections, with the model's inner values that `explain` draws."""

    frame: Frame
    boxes: Boxes
    """What the detector gives."""
    samples: list[Samples] | None
    """For each box, from a model with DeMF on an image."""
    votes: Votes | None
    """From a model that votes."""


def explain_recording(
    recording: Recording, detector: Detector, exporter: Exporter, *, min_score: float | None = None
) -> Iterator[dict[str, Any]]:
    """Saves each frame's pictures in the exporter's folder, and yields its JSON record with their paths."""
    _check_explainable(detector)

    def explanations() -> Iterator[Explanation]:
        for frame in track(recording, "Explaining", len(recording), show=len(recording) > 1):
            try:
                yield explain(detector, frame, min_score=min_score)
            except InputError as error:
                recording.skip(frame.name, error)

    def save(explanation: Explanation) -> dict[str, Any] | None:
        assert exporter.folder is not None
        try:
            saved = _save_pictures(explanation, exporter.folder)
        except EditedError as error:
            recording.skip(explanation.frame.name, error)
            return None
        return exporter.record(explanation.frame, explanation.boxes) | {"pictures": list(map(str, saved))}

    yield from filter(None, map_ahead(save, explanations()))
    recording.check_complete()


def explain(detector: Detector, frame: Frame, *, min_score: float | None = None) -> Explanation:
    """Detects in a frame that has a photo, and records DeMF's samples and the votes.

    `min_score` is as for calling the `Detector`.
    """
    _check_explainable(detector)
    if frame.color is None or frame.projection is None:
        raise InputError(f"{frame.name} has no photo to draw on. Give one with --color.")
    # What the model sees with the photo: of a hall the near part, and of a wide photo perhaps the middle.
    frame = frame.tiles()[0].frame.cropped()
    model, layer = detector.model, _last_fusion_layer(detector.model)
    calls: dict[nn.Module | None, Any] = {}
    with ExitStack() as hooks:
        for module in filter(None, (model, layer, layer and layer.cross_attention)):
            hooks.enter_context(module.register_forward_hook(lambda key, *call: calls.update({key: call})))
        # A loaded detector runs a faster copy of the model, which these hooks would not see.
        boxes = detector.unfolded()(frame, min_score=min_score)
    outputs = calls[model][1]

    samples = None
    if layer and layer.cross_attention:
        visible = calls[layer][0][-1]
        with torch.inference_mode():
            inputs, rows = calls[layer.cross_attention][0], boxes.data["candidate"].tolist()
            samples = _samples(layer.cross_attention, inputs, visible, rows)
    votes = _votes(model, outputs, frame) if isinstance(outputs, VoteOutputs) else None
    return Explanation(frame, boxes, samples, votes)


def _check_explainable(detector: Detector) -> None:
    if not isinstance(detector.model, VotingSystem) and _last_fusion_layer(detector.model) is None:
        raise InputError(
            f"{detector.name} has neither votes nor DeMF, so there is nothing to draw. "
            "Choose a model such as bundled, or one trained with the recipe tsff."
        )


def _save_pictures(explanation: Explanation, out: OutputFolder) -> list[Path]:
    frame, samples, votes = explanation.frame, explanation.samples, explanation.votes
    by_kind = {
        "samples": None if samples is None else render_samples(frame, explanation.boxes, samples),
        "votes": None if votes is None else render_votes(frame, votes),
    }
    files = {f"{frame.name}-{kind}.png": None if p is None else encode_png(p) for kind, p in by_kind.items()}
    out.write(files, frame.origin)
    return [out.root / name for name, content in files.items() if content]


def _last_fusion_layer(model: System) -> DecoderLayer | None:
    fusion = getattr(model, "fusion", None)
    return fusion.layers[-1] if fusion and model.image else None


def _samples(
    attention: DeformableAttention, inputs: tuple, visible: torch.Tensor | None, rows: list[int]
) -> list[Samples]:
    queries, references, image = inputs
    places, weights = attention.samples(queries, references, image)
    places = places[0] / image.valid_ratios[0, :, None]
    weights = weights[0] / weights.shape[2]
    if visible is not None:
        weights = weights * visible[0, :, None, None, None]
    parts = [part.cpu().numpy() for part in (references[0], places.flatten(1, 3), weights.flatten(1))]
    return [Samples(*(part[row] for part in parts)) for row in rows]


def _votes(model: System, outputs: VoteOutputs, frame: Frame) -> Votes:
    count = None if frame.point_count else 0
    seeds, votes = (each.positions[0, :count].cpu().numpy() for each in (outputs.seeds, outputs.votes))
    if outputs.constrained is None or not isinstance(model.image, DetectorStream):
        return Votes(seeds, votes, None, ())
    copies, classes = outputs.constrained.copies[0, :-1, :count].cpu().numpy(), model.image.classes
    corners, exists, semantics = (part[0].cpu().numpy() for part in outputs.constrained.boxes)
    in_boxes = [
        VotesInBox(corners[box], classes[semantics[box].argmax()], semantics[box].max(), copies[box])
        for box in np.flatnonzero(exists)
    ]
    return Votes(seeds, votes, in_boxes, classes)
