"""The sparse ResNet."""

from torch import nn

from rgbdet.models.settings.parts import SparseSettings
from rgbdet.models.sparse.layers import ConvNorm, Convolution, InstanceNorm
from rgbdet.ops import sparse
from rgbdet.ops.sparse import Sparse


class Block(nn.Module):
    """ResNet's basic block, on sparse tensors."""

    def __init__(self, width_in: int, width: int, stride: int) -> None:
        super().__init__()
        self.first = ConvNorm(Convolution(width_in, width, 3, stride), nn.ReLU(inplace=True))
        self.second = ConvNorm(Convolution(width, width))
        # A strided 1 x 1 convolution reads only each cell's lowest corner, which is usually empty.
        self.shortcut = ConvNorm(Convolution(width_in, width, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: Sparse) -> Sparse:
        """Two 3 x 3 x 3 convolutions, added to the shortcut."""
        y = self.second(self.first(x))
        return y.with_features((y.features + self.shortcut(x).features).relu_())


class SparseResNet(nn.Module):
    """From coloured voxels to one level for each width, at strides of 8, 16 and so on."""

    def __init__(self, settings: SparseSettings) -> None:
        super().__init__()
        widths = settings.widths
        self.stem, self.stem_norm = Convolution(3, widths[0], 3, 2), InstanceNorm(widths[0])
        self.levels = nn.ModuleList(
            nn.Sequential(Block(before, width, 2), *(Block(width, width, 1) for _ in range(blocks - 1)))
            for before, width, blocks in zip([widths[0], *widths[:-1]], widths, settings.blocks, strict=True)
        )
        for kernel in (module.kernel for module in self.modules() if isinstance(module, Convolution)):
            nn.init.normal_(kernel, std=(2 / (len(kernel) * kernel.shape[2])) ** 0.5)

    def forward(self, x: Sparse) -> list[Sparse]:
        """The levels, finest first, from voxels with three colour channels."""
        x = sparse.max_pool(self.stem_norm(self.stem(x)))
        x = x.with_features(x.features.relu())
        return [x := level(x) for level in self.levels]
