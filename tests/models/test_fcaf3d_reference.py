"""FCAF3D and DeMF-FCAF3D against the reference, stage by stage, through the importer."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs
from torch.nn.utils.rnn import pad_sequence

from rgbdet import ops
from rgbdet.checkpoints.mmdetection.fcaf3d import convert_fcaf3d, negate_yaw
from rgbdet.data.augment import move_scene, scene_matrix, shift_scene
from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.models.settings.parts import NmsSettings
from rgbdet.models.sparse.head import HeadOutput, decode_boxes
from rgbdet.models.sparse.selection import select
from rgbdet.models.sparse.targets import assign
from tests.reference import assert_close, counter_clockwise, import_stand_in, record

LOSS_NAMES = {"centreness": "centerness", "iou": "bbox", "class": "cls"}


def scene_sample(given, inputs):
    """Its projection is made by our own resizing and augmentation."""
    sample = Sample(given["points"][:1, :3], 0.0)
    if "image" in given:
        from_one_based = np.array([[1, 0, -1], [0, 1, -1], [0, 0, 1]])
        projection, image = np.c_[from_one_based @ given["depth2img"], np.zeros(3)], given["image"]
        sample = replace(sample, image=np.zeros((*given["original_hw"], 3), np.uint8), projection=projection)
        sample = fit_to_model(
            sample, structs.replace(inputs, image_limits=[image.shape[1], image.shape[0] + 1])
        )
        assert sample.image.shape == image.shape
        sample = replace(sample, image=image)
    if "aug_angle" in given:
        matrix = scene_matrix(mirror=given["aug_flip_x"], turn=given["aug_angle"], scale=given["aug_scale"])
        sample = shift_scene(move_scene(sample, matrix), given["aug_translation"])
    return replace(sample, boxes=counter_clockwise(given["gt_boxes"]), labels=given["gt_labels"])


def under(values, prefix):
    return {key.removeprefix(prefix): array for key, array in values.items() if key.startswith(prefix)}


@pytest.fixture(scope="module", params=["fcaf3d", "demf_fcaf3d"])
def imported(request, shared, tmp_path_factory):
    model = import_stand_in(shared, request.param, tmp_path_factory.mktemp("stand-in"))
    values, inputs = dict(np.load(shared / f"models/sparse/{request.param}.npz")), model.settings.inputs
    scenes = [under(values, f"input/{b}/") for b in range(2)]
    points = pad_sequence([torch.from_numpy(scene["points"]) for scene in scenes], True, torch.nan)
    batch = collate([scene_sample(scene, inputs) for scene in scenes], inputs.pad_to)
    return model, batch._replace(points=points[..., :3], colors=255 * points[..., 3:]), values


def head_rows(predicted):
    code = negate_yaw(predicted.code.movedim(-1, 0)).movedim(0, -1)
    return torch.cat([predicted.centreness_logits, code, predicted.class_logits], dim=-1)


def locations(outputs):
    """(B, L, 4) levels and voxel coordinates."""
    levels = torch.arange(4).repeat_interleave(torch.tensor(outputs.level_sizes)).expand(2, -1)
    return torch.cat([levels[..., None], (outputs.predicted.positions / 0.01).round().long()], dim=-1)


def assert_same_stage(features, coordinates, stage, tolerance=2e-4, scale=1):
    if "coords" in stage:
        assert np.array_equal(coordinates, stage["coords"])
    features = scale * features.detach().double()
    assert_close(features[stage["rows"].astype(int)], scale * stage["feats"], tolerance)
    assert_close(features.mean(0), scale * stage["mean"], tolerance)
    assert_close(features.square().mean(0).sqrt(), scale * stage["rms"], tolerance)


def assert_same_heads(outputs, run, tolerance=2e-4):
    """Gives the order that sorts the candidates as the reference's are."""
    rows, places = head_rows(outputs.predicted), locations(outputs)
    for level in range(4):
        chosen = outputs.exists & (places[..., 0] == level)
        coordinates = torch.cat([chosen.nonzero()[:, :1], places[chosen][:, 1:]], dim=1)
        assert_same_stage(rows[chosen], coordinates, under(run, f"head{level}/"), tolerance)
    if outputs.candidates is None:
        return None
    order = torch.tensor(
        np.stack([np.lexsort(each.T[::-1]) for each in ops.gather_rows(places, outputs.candidates).numpy()])
    )
    assert np.array_equal(ops.gather_rows(places, outputs.candidates.gather(1, order)), run["selected"])
    assert_close(head_rows(outputs.fused[1].at(order)), run["stage2_head1"], tolerance)
    if "stage2_head0" in run:
        assert_close(head_rows(outputs.fused[0].at(order)), run["stage2_head0"], tolerance)
    return order


def assert_same_detections(found, run):
    for b, (boxes, scores, kept) in enumerate(zip(*found[:3], strict=True)):
        rows, labels = kept.nonzero().T
        theirs = torch.from_numpy(counter_clockwise(run[f"{b}/boxes"]))
        errors = (boxes[rows, None] - theirs).abs()
        matches = (
            (labels[:, None] == torch.from_numpy(run[f"{b}/labels"]))
            & ((scores[rows, labels, None] - torch.from_numpy(run[f"{b}/scores"])).abs() < 5e-5)
            & (errors[..., :6].amax(-1) < 2e-4 * (1 + theirs[:, 3:6].amax(1)))
            & (errors[..., 6].sin().abs() < 1e-3)
        )
        # The reference's overlap in suppression is inexact, and some of its decisions are close.
        assert max((~matches.any(axis)).sum() for axis in (0, 1)) <= max(2, 0.01 * len(theirs))


def reference_losses(model, outputs, batch, run, monkeypatch):
    """Our losses, with the overlap mirrored as the reference's is, once checked against its values."""
    iou, mirror = ops.paired_iou, torch.tensor([1, 1, 1, 1, 1, 1, -1])
    with monkeypatch.context() as patch:
        patch.setattr(ops, "paired_iou", lambda a, b: iou(a * mirror, b * mirror))
        terms = model.losses(outputs, batch)
    assert len(terms) == (6 if model.fusion else 3)
    for name, term in terms.items():
        stage = "stage2_" * name.startswith("fused_")
        assert_close(term, run[f"{stage}loss_{LOSS_NAMES[name.removeprefix('fused_')]}"], 1e-4)
    return terms


def stages(model):
    backbone, neck = model.backbone, model.neck
    named = {
        "stem_conv": backbone.stem,
        "stem_norm": backbone.stem_norm,
        "layer1_block0": backbone.levels[0][0],
    }
    named |= {f"layer{n + 1}": level for n, level in enumerate(backbone.levels)}
    named |= {f"up{n + 1}_deconv": up[0].convolution for n, up in enumerate(neck.up)}
    named |= {f"up{n + 1}": up for n, up in enumerate(neck.up)}
    seen = record(named | {f"out{n}": out for n, out in enumerate(neck.out)})
    taking = {"voxels": backbone, "stem": backbone.levels[0]} | {f"merged{n}": neck.out[n] for n in range(3)}
    for name, module in taking.items():
        module.register_forward_pre_hook(lambda _, given, name=name: seen.update({name: given[0]}))
    return seen


@torch.inference_mode()
def test_every_stage_and_the_detections(imported, monkeypatch):
    model, batch, values = imported
    run, seen = under(values, "eval/"), stages(model)
    if model.fusion:
        layer = model.fusion.layers[0]
        fused = record(
            {
                "query": model.queries,
                "query_pos": model.fusion.embeddings[0],
                "after_self_attn": layer.add_self,
                "after_cross_attn": layer.add_cross,
                "after_ffn": layer,
            }
        )
    outputs = model(batch)
    for name, (voxels, features) in seen.items():
        if stage := under(run, f"{name}/"):
            coordinates = torch.cat([voxels.scenes[:, None], voxels.cells], dim=1)
            assert_same_stage(
                features, coordinates, stage, scale=255 if name in ("voxels", "stem_conv") else 1
            )
        else:
            assert model.fusion, name
    order = assert_same_heads(outputs, run)
    if model.fusion:
        assert_close(batch.project(outputs.fused[0].at(order).positions)[0], run["reference_points"])
        for name, rows in fused.items():
            assert_close(ops.gather_rows(rows, order)[:, ::16], run[name])
    assert_same_detections(model.decode(outputs, batch), run)

    targets = assign(
        outputs.predicted.positions, outputs.exists, outputs.level_sizes, batch.truth, model.sparse
    )
    for b, (box, centreness, places) in enumerate(zip(*targets, locations(outputs), strict=True)):
        assert np.array_equal(places[box >= 0], values[f"targets/{b}/locations"])
        assert np.array_equal(box[box >= 0], values[f"targets/{b}/box_index"])
        assert_close(centreness[box >= 0], values[f"targets/{b}/centerness"], 1e-4)
    mirrored = reference_losses(model, outputs, batch, run, monkeypatch)
    assert model.losses(outputs, batch)["iou"] != mirrored["iou"]


@torch.inference_mode()
def test_pruning(imported, monkeypatch):
    model, batch, values = imported
    monkeypatch.setattr(model.sparse, "max_voxels", int(values["prune/limit"]))
    outputs, run = model(batch), under(values, "prune/")
    assert_same_heads(outputs, run)
    assert_same_detections(model.decode(outputs, batch), run)


def test_a_training_step(imported, monkeypatch):
    model, batch, values = imported
    model, run = copy.deepcopy(model).train(), under(values, "train/")
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout | torch.nn.MultiheadAttention):
            module.eval()
    outputs = model(batch)
    assert_same_heads(outputs, run, 1e-3)
    sum(reference_losses(model, outputs, batch, run, monkeypatch).values()).backward()

    parameters = dict(model.named_parameters())
    ours = [list(convert_fcaf3d(key, torch.zeros(19, 1))) for key in run["grad_keys"]]
    assert {key for keys in ours for key in keys} == {key for key, p in parameters.items() if p.requires_grad}
    norms = np.array([torch.cat([parameters[key].grad.flatten() for key in keys]).norm() for keys in ours])
    assert (np.abs(norms / run["grad_norms"] - 1)[run["grad_norms"] > 1e-5] < 2e-2).all()
    for gradient, key, tolerance in (
        (model.backbone.stem.kernel.grad, "backbone.conv1.0.kernel", 5e-2),
        (negate_yaw(model.head.regressor.weight.grad).T, "neck_with_head.reg_conv.kernel", 1e-3),
    ):
        assert np.linalg.norm(gradient.numpy() - run[f"grad/{key}"]) < tolerance * gradient.norm()
    for key, expected in under(run, "after/").items():
        (name,) = convert_fcaf3d(key, torch.zeros(1))
        assert_close(model.get_buffer(name), expected, 1e-4)


def test_box_arithmetic(shared):
    values = {
        key: torch.from_numpy(array)
        for key, array in np.load(shared / "models/sparse/sparse_ops.npz").items()
    }
    points, code = values["decode/points"], values["decode/reg"]
    assert_close(decode_boxes(points, code), values["decode/boxes"], 1e-5)
    assert_close(decode_boxes(points, code[:, :6])[:, :6], values["decode/boxes_aligned"][:, :6], 1e-5)
    a = values["box_iou/a"].requires_grad_()
    iou = ops.paired_iou(a, values["box_iou/b"])
    assert_close(iou, values["box_iou/iou3d"], 1e-5)
    assert_close(torch.autograd.grad(iou.sum(), a)[0], values["box_iou/grad_a"], 1e-4)


@pytest.mark.parametrize("kind", ["rotated", "aligned"])
def test_suppression(shared, monkeypatch, kind):
    values = np.load(shared / "models/sparse/sparse_ops.npz")
    boxes, logits = (
        torch.from_numpy(values["nms/boxes"])[None],
        torch.from_numpy(values["nms/scores"]).logit()[None, :, None],
    )
    boxes[..., 6] *= kind == "rotated"
    monkeypatch.setattr("rgbdet.models.sparse.selection.decode_boxes", lambda *_: boxes)
    settings = NmsSettings(min_objectness=0, max_overlap=0.5)
    found = select(HeadOutput(boxes, logits, boxes, logits), boxes[..., 3] > 0, settings, mirrored=False)
    assert found.kept.flatten().nonzero()[:, 0].tolist() == sorted(values[f"nms/keep_{kind}"])
