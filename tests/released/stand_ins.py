"""Weights made from their names, so that a system's file need not be kept whole."""

from zlib import crc32

import numpy as np
import timm
import torch
from safetensors.numpy import save_file

from examples.new_point_stream import PatchDemf
from rgbdet.checkpoints.load import read_model
from rgbdet.geometry.batch import Batch, GroundTruth
from rgbdet.models.build import build_model
from rgbdet.training.recipe import load_recipe


def write_weights(shapes, path, metadata=None):
    def tensor(name, shape):
        # RandomState's numbers are the same in every NumPy.
        values = np.random.RandomState(crc32(name.encode())).uniform(-1, 1, shape)
        if name.endswith("num_batches_tracked"):
            return np.array(1)
        if name.endswith(("running_var", "mean_sizes")) or (
            len(shape) < 2 and not name.endswith(("bias", "mean"))
        ):
            return np.asarray(1 + values / 4, np.float32)
        inputs = np.prod(shape[:2] if name.endswith("kernel") else shape[1:]) if len(shape) > 1 else 200
        return (values * np.sqrt(3 / inputs)).astype(np.float32)

    save_file({name: tensor(name, shape) for name, shape in shapes.items()}, path, metadata)
    return path


def write_backbone(name, folder):
    shapes = {key: tensor.shape for key, tensor in timm.create_model(name).state_dict().items()}
    return str(write_weights(shapes, folder / "backbone.safetensors"))


def _own_system(stored):
    return PatchDemf if "model.system=PatchDemf" in stored.get("overrides", ()) else None


def build_from_recipe(stored, folder):
    # A model that does not vote has no `selection.min_points`. Version 1 let that key pass.
    votes = any("voting." in name for name in stored.get("shapes", ["voting."]))
    overrides = [each for each in stored["overrides"] if votes or "min_points" not in each]
    # The recipe `bundled` is always the present model's, so a release keeps a copy of its own.
    kept = folder / f"{stored['recipe']}.yaml"
    settings = load_recipe(kept if kept.exists() else stored["recipe"], overrides).model
    return build_model(settings, stored["classes"], system=_own_system(stored))


def build_stand_in(stored, folder):
    """The model of a file with the stored metadata and shapes."""
    path = write_weights(stored["shapes"], folder / "model", stored["metadata"])
    return read_model(path).build(_own_system(stored))


def tensor_shapes(model):
    return {name: list(tensor.shape) for name, tensor in model.own_state().items()}


def read_batch(path):
    tensors = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    truth = {name.removeprefix("truth."): tensors.pop(name) for name in list(tensors) if "truth." in name}
    return Batch(**tensors, truth=GroundTruth(**truth) if truth else None)


@torch.no_grad()
def training_losses(model, batch_file):
    """Dropout and the sampling of examples are seeded, so the order of random draws matters too."""
    batch = read_batch(batch_file)
    torch.manual_seed(0)
    return {name: float(term) for name, term in model.train().losses(model(batch), batch).items()}


@torch.inference_mode()
def best_detections(model, batch_file, count):
    """Rows of a box, its class and its score."""
    batch = read_batch(batch_file)._replace(truth=None)
    boxes, scores, kept = (part[0] for part in model.decode(model(batch), batch)[:3])
    rows, classes = kept.nonzero().T
    found = torch.cat([boxes[rows], classes[:, None], scores[rows, classes, None]], dim=1)
    return found[found[:, -1].argsort(descending=True, stable=True)[:count]].double().numpy()
