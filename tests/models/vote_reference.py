"""Comparisons with the reference that all the voting systems share."""

import copy

import numpy as np
import torch

from rgbdet import ops
from rgbdet.checkpoints.mmdetection.keys import reverse_yaw
from rgbdet.models.heads import yaw_bins
from rgbdet.models.heads.targets import assign, vote_targets
from rgbdet.models.settings.parts import BoxHeadSettings
from tests.reference import assert_close, assert_same_boxes, counter_clockwise

LOSS_NAMES = {
    "vote": "vote_loss",
    "objectness": "objectness_loss",
    "class": "semantic_loss",
    "center": "center_loss",
    "yaw_bin": "dir_class_loss",
    "yaw_residual": "dir_res_loss",
    "size_bin": "size_class_loss",
    "size": "size_res_loss",
    "iou": "iou_loss",
}


def assert_same_heads(model, outputs, values, prefix="", tolerance=2e-4, clockwise=True):
    for index, predicted in enumerate(outputs.predictions):
        head = f"{prefix}head{index if model.fusion else ''}"
        code = predicted.code.movedim(-1, 0)
        code = reverse_yaw(code, 3 if model.settings.head.coding == "size_bins" else 6) if clockwise else code
        assert_close(torch.cat(predicted[:2], dim=-1), values[f"{head}.cls"], tolerance)
        assert_close(code.movedim(0, -1), values[f"{head}.reg"], tolerance)


def assert_same_detection(model, batch, values, yaw):
    with torch.inference_mode():
        outputs = model(batch)
        found = model.decode(outputs, batch)
    as_ours = counter_clockwise if yaw == "cw" else np.asarray
    cloud = batch.points[..., :3]
    with torch.inference_mode():
        seeds = model.backbone(batch.points) if hasattr(model, "image_votes") else outputs.seeds
    assert torch.equal(seeds.positions, ops.gather_rows(cloud, torch.tensor(values["seed.index"]).long()))
    assert_close(seeds.features[:, ::16], values["seed.features"])
    assert_close(outputs.votes.positions, values["vote.xyz"])
    proposals = ops.gather_rows(outputs.votes.positions, torch.tensor(values["proposal.index"]).long())
    assert torch.equal(outputs.candidates.positions, proposals)
    assert_same_heads(model, outputs, values, clockwise=yaw == "cw")
    assert_same_boxes(found.boxes, as_ours(values[f"decoded.boxes_{yaw}"]))
    assert_close(found.scores.sum(-1), values["decoded.objectness"])
    assert (
        np.abs(ops.count_points_in_boxes(cloud, found.boxes).numpy() - values["decoded.points_inside"]).max()
        <= 2
    )
    for b, (boxes, scores, kept) in enumerate(zip(*found[:3], strict=True)):
        labels, rows = kept.T.nonzero().T
        assert np.array_equal(rows.unique(), values[f"final.kept.{b}"])
        assert np.array_equal(labels, values[f"final.labels.{b}"])
        assert_close(scores[rows, labels], values[f"final.scores.{b}"])
        assert_same_boxes(boxes[rows], as_ours(values[f"final.boxes_{yaw}.{b}"]))
    return outputs


def in_training(model, batch):
    # In float32, batch norm over so many rows is inexact enough to flip which votes are sampled.
    truth = batch.truth._replace(boxes=batch.truth.boxes.double())
    batch = batch._replace(points=batch.points.double(), projection=batch.projection.double(), truth=truth)
    return copy.deepcopy(model).double().train(), batch


def assert_same_targets(outputs, truth, values, prefix, must_be_inside):
    centres, is_on_object = vote_targets(outputs.seeds.positions, truth)
    assert np.array_equal(is_on_object, values[f"{prefix}target.vote_mask"])
    offsets = (centres - outputs.seeds.positions[:, :, None]) * is_on_object[..., None, None]
    assert_close(offsets, values[f"{prefix}target.vote"], 1e-4)
    assigned = assign(outputs.candidates.positions, truth, BoxHeadSettings(), must_be_inside=must_be_inside)
    assert np.array_equal(assigned.is_positive, values[f"{prefix}target.objectness"])
    assert np.array_equal(
        assigned.is_positive | assigned.is_negative, values[f"{prefix}target.objectness_weight"] > 0
    )
    assert np.array_equal(assigned.labels, values[f"{prefix}target.label"])
    yaw_bin, residual = yaw_bins.encode(-assigned.boxes[..., 6])
    assert np.array_equal(yaw_bin, values[f"{prefix}target.dir_class"])
    assert_close(residual, values[f"{prefix}target.dir_res"], 1e-4)


def assert_same_losses(terms, values, prefix):
    """Gives the total."""
    expected = {
        key.split(".")[-1]: value for key, value in values.items() if key.startswith(f"{prefix}loss.")
    }
    total = sum(terms.values())
    ours = {LOSS_NAMES[key]: term for key, term in terms.items()}
    ours |= {"total": total} if prefix == "train." else {}
    assert ours.keys() == expected.keys()
    assert_close(torch.stack([ours[key] for key in expected]), np.array(list(expected.values())), 1e-4)
    return total
