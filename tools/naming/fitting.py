"""The naming layer in closed form: a whitening, each name's mean, and ridge regression from text to those."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rgbdet.models.dense.naming import SHAPE_CUES, Naming
from rgbdet.models.settings.parts import NamingSettings
from tools.naming.objects import Objects

_SHRINKAGE = 0.4
"""Times the mean variance, added to each. Directions in which the known names never vary still matter."""
_SHAPE_SHARE = 0.5
"""The shape's cues count so much in the whitening, since a candidate's box is less exact than a true one."""
_REAL_NOISE, _RENDERED_NOISE, _OBJECT_NOISE = 0.3, 1.3, 1.0
"""The ridge's variance for a name's mean: one of the first two, plus the last over its number of objects."""
_PRIOR_POWER = 0.25
"""A known name's prior goes as this power of its number of objects."""
_MIN_FRAMES = 2
"""A name that is in fewer is left out."""
_COMMON = 10
"""Names with so many objects, both real and rendered, measure how rendering shifts the cues."""
_STUFF = (
    *("wall", "floor", "ceiling", "window", "blinds", "rug", "stairs", "column", "mirror", "drawer"),
    *("paper", "clothes", "blanket", "cable", "pipe", "light switch", "electrical outlet", "air vent"),
)
"""Common sights that are no labelled object. They too are a typed name's rivals in SigLIP's space."""


def fit_naming(real: Objects, rendered: Objects, vectors_of: Callable[[Sequence[str]], Tensor]) -> Naming:
    """The real objects give the whitening and the rivals, and both kinds teach the map from text."""
    real, rendered = _Groups(real), _Groups(rendered)
    every_name, width = sorted({*real.names, *rendered.names, *_STUFF}), real.cues.shape[1] - SHAPE_CUES
    naming = Naming(NamingSettings(width, len(real.names), len(every_name)))
    naming.known_texts = vectors_of(every_name)

    # Each name counts by the root of its number of objects.
    weights = real.sizes[real.ids] ** -0.5
    residuals = (real.cues - real.means()[real.ids]) * (weights / weights.sum()).sqrt()[:, None]
    scales = torch.tensor([1.0] * width + [_SHAPE_SHARE] * SHAPE_CUES)
    variances, axes = torch.linalg.eigh((residuals * scales).T @ (residuals * scales))
    naming.mean = real.means().mean(0)
    naming.whitening = scales[:, None] * axes * (variances + _SHRINKAGE * variances.mean()).rsqrt()

    ours, theirs = real.common_means(), rendered.common_means()
    shifts = [ours[name] - theirs[name] for name in sorted(ours.keys() & theirs.keys())]
    shift = torch.stack(shifts).mean(0) if shifts else 0
    targets = torch.cat([real.means(naming(real.cues)), rendered.means(naming(rendered.cues + shift))])
    noise = torch.cat(
        [_REAL_NOISE + _OBJECT_NOISE / real.sizes, _RENDERED_NOISE + _OBJECT_NOISE / rendered.sizes]
    )
    texts = vectors_of([*real.names, *rendered.names])
    naming.text_mean = texts.mean(0)
    scale = (texts - naming.text_mean).norm(dim=1).mean()
    centred = (texts - naming.text_mean) / scale
    naming.from_text = centred.T @ torch.linalg.solve(centred @ centred.T + noise.diag(), targets) / scale
    # The rivals come through the same map, so that a typed name is not worse off for being inexact.
    naming.known = naming.prototypes_of(texts[: len(real.names)])
    naming.known_priors = _PRIOR_POWER * real.sizes.log()
    return naming


class _Groups:
    """Objects by their names."""

    def __init__(self, objects: Objects) -> None:
        frames = objects.photos[:, 0]
        usual = [
            name
            for name in np.unique(objects.names)
            if len(set(frames[objects.names == name])) >= _MIN_FRAMES
        ]
        objects = objects.select(np.isin(objects.names, usual))
        names, ids = np.unique(objects.names, return_inverse=True)
        self.names, self.ids = names.tolist(), torch.from_numpy(ids)
        self.cues = torch.from_numpy(objects.cues).float()
        self.sizes = torch.bincount(self.ids) / len(set(objects.photos[:, 1].tolist()))
        """Each name's number of objects, which are each in every variant of their photo."""

    def means(self, rows: Tensor | None = None) -> Tensor:
        """Each name's mean of `rows`, by default the cues."""
        rows = self.cues if rows is None else rows
        sums = rows.new_zeros(len(self.names), rows.shape[1]).index_add_(0, self.ids, rows)
        return sums / torch.bincount(self.ids)[:, None]

    def common_means(self) -> dict[str, Tensor]:
        return {
            name: mean
            for name, mean, size in zip(self.names, self.means(), self.sizes, strict=True)
            if size >= _COMMON
        }
