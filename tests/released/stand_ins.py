"""Weights made from their names, so that a system's file need not be kept whole."""

from zlib import crc32

import numpy as np
import timm
import torch
from safetensors.numpy import save_file

from rgbdet.geometry.batch import Batch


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


@torch.inference_mode()
def best_detections(model, batch_file, count):
    """Rows of a box, its class and its score."""
    batch = Batch(**{name: torch.from_numpy(array) for name, array in np.load(batch_file).items()})
    boxes, scores, kept = (part[0] for part in model.decode(model(batch), batch))
    rows, classes = kept.nonzero().T
    found = torch.cat([boxes[rows], classes[:, None], scores[rows, classes, None]], dim=1)
    return found[found[:, -1].argsort(descending=True, stable=True)[:count]].double().numpy()
