"""A copy of a model for inference, with batch norms folded into the weights and the weights cast once."""

from copy import deepcopy
from typing import Any, TypeVar

import torch
from msgspec.structs import astuple
from torch import Tensor, nn

from rgbdet.fast.backbones import ReluConvolution, fold_backbone
from rgbdet.models.heads.refiner import Refiner
from rgbdet.models.image.backbone import Backbone
from rgbdet.models.image.encoder import Neck
from rgbdet.models.layers import ExactLinear, NormedLinear, scale_and_bias
from rgbdet.models.points.pointnet import SetAbstraction
from rgbdet.models.sparse.layers import ConvNorm, Convolution
from rgbdet.models.system import System
from rgbdet.ops.sparse import Sparse

Model = TypeVar("Model", bound=nn.Module)


@torch.no_grad()
def folded(model: Model, dtype: torch.dtype) -> Model:
    """Copies a model for inference. The model is unchanged, and shares the tensors that need no change.

    Args:
        model: a `System`, or a part of one.
        dtype: the type of the copy's learnt layers. Run the copy under `autocast_to(dtype, device)`.
    """
    shared: list[object] = [*model.parameters(), *model.buffers()]
    shared += [model.settings, *astuple(model.settings)] if isinstance(model, System) else []
    copy = deepcopy(model, {id(each): each for each in shared}).eval()
    _fold(copy, dtype)
    return copy


def autocast_to(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    """Autocast to `dtype`, or off for float32. Casts are not cached, since a CUDA graph cannot reuse them."""
    is_mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_mixed else None, is_mixed, cache_enabled=False)


def _fold(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Folds a module in place, and gives it or its replacement."""
    match module:
        case ExactLinear():
            return module
        case NormedLinear():
            weight, bias = module.folded()
            module.fused_weights = weight.to(dtype), bias.to(dtype)
            return module
        case ConvNorm():
            return _FoldedSparse(module, dtype)
        case SetAbstraction():
            first = module.first_layer()
            assert first.bias is not None
            module.fused_weights = first._replace(weight=first.weight.to(dtype), bias=first.bias.to(dtype))
        case Backbone():
            fold_backbone(module.network, dtype)
        case Refiner():
            parts: list[Any] = list(module.convolutions)
            layers = zip(parts[::3], parts[1::3], strict=True)
            module.convolutions = nn.Sequential(*(ReluConvolution(*layer, dtype) for layer in layers))
        case Neck():
            for level in module.levels:
                assert isinstance(level, nn.Sequential)
                level[1].__class__ = _NarrowGroupNorm
                _cast(level[1], dtype)
        case nn.Linear() | nn.Conv2d() | nn.MultiheadAttention():
            _cast(module, dtype)
        case Convolution():
            _cast(module, _sparse_dtype(module, dtype))
    for name, child in list(module.named_children()):
        setattr(module, name, _fold(child, dtype))
    return module


def _cast(module: nn.Module, dtype: torch.dtype) -> None:
    """Casts into new parameters, since the original model shares the old ones."""
    for name, parameter in list(module.named_parameters(recurse=False)):
        layout = torch.channels_last if parameter.ndim == 4 else torch.preserve_format
        setattr(module, name, nn.Parameter(parameter.to(dtype, memory_format=layout), requires_grad=False))


def _sparse_dtype(convolution: Convolution, dtype: torch.dtype) -> torch.dtype:
    """The CPU's kernel for sparse convolution is float32."""
    return convolution.kernel.dtype if convolution.kernel.is_cpu else dtype


class _NarrowGroupNorm(nn.GroupNorm):
    """Stays in half precision, where autocast would widen it, and with it every token of the encoder."""

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            return super().forward(maps.to(self.weight.dtype))


class _FoldedSparse(nn.Module):
    def __init__(self, layer: ConvNorm, dtype: torch.dtype) -> None:
        super().__init__()
        self.convolution, self.activation = layer.convolution, layer.activation
        dtype, (scale, bias) = _sparse_dtype(self.convolution, dtype), scale_and_bias(layer.norm, None)
        self.convolution.kernel = nn.Parameter((self.convolution.kernel * scale).to(dtype), False)
        self.bias = nn.Parameter(bias.to(dtype), False)

    def forward(self, x: Sparse) -> Sparse:
        x = self.convolution(x)
        return x.with_features(self.activation(x.features.add_(self.bias)))
