"""Everything that decides a model's shape. These are a recipe's `model` keys, and are stored with weights.

The defaults are mmdetection3d's VoteNet and the DeMF paper's parts. Stored models rely on them: a new
setting's default must be the behaviour from before it existed.
"""

from dataclasses import dataclass, field
from typing import Literal

from rgbdet.geometry.batch import InputSettings


@dataclass
class AbstractionSettings:
    """One set abstraction: `count` centres, each pooling `neighbours` points within `radius` metres."""

    count: int
    radius: float
    neighbours: int
    widths: list[int]
    pool_early: bool = False
    """Pool after the first linear map, so that the layers run once a centre and not once a neighbour."""


@dataclass
class PointSettings:
    """PointNet++ and voting."""

    levels: list[AbstractionSettings] = field(
        default_factory=lambda: [
            AbstractionSettings(2048, 0.2, 64, [64, 64, 128]),
            AbstractionSettings(1024, 0.4, 32, [128, 128, 256]),
            AbstractionSettings(512, 0.8, 16, [128, 128, 256]),
            AbstractionSettings(256, 1.2, 16, [128, 128, 256]),
        ]
    )
    """The second level's centres are the seeds."""
    seed_width: int = 256
    candidates: AbstractionSettings = field(
        default_factory=lambda: AbstractionSettings(256, 0.3, 16, [128] * 3)
    )
    sample_in_training: Literal["seeds", "votes"] = "seeds"
    """Which positions the candidates are spread over in training. In detection it is always the seeds."""


@dataclass
class SparseSettings:
    """FCAF3D."""

    voxel_size: float = 0.01
    widths: list[int] = field(default_factory=lambda: [64, 128, 256, 512])
    """Of each level. The first has cells of 8 voxels, and each later one of twice as many."""
    blocks: list[int] = field(default_factory=lambda: [3, 4, 6, 3])
    max_voxels: int = 100_000
    """The neck prunes each level of a scene to this many."""
    oriented: bool = True
    """Otherwise every box has a yaw of 0."""
    min_inside: int = 27
    """A true box is learnt on the coarsest level on which it holds this many locations,"""
    positives: int = 18
    """by this many of the most central."""
    level_boxes: int = 1000
    """Without fusion, the best boxes of each level that go on to suppression."""
    candidates: int = 256
    """With fusion, the best locations of all levels that go through it,"""
    fusion_width: int = 256
    """and their width there."""
    color_scale: float = 1.0
    """The value of white. FCAF3D's authors trained on SUN RGB-D with 1 / 255."""
    mirrored_overlap: bool = False
    """Suppress with every yaw reversed, as their code does."""


@dataclass
class HeadSettings:
    coding: Literal["size_bins", "face_distances", "direct", "solid"] = "size_bins"
    width: int = 128


@dataclass
class ImageSettings:
    backbone: str = "resnet50.tv_in1k"
    """A timm model."""
    stages: list[int] = field(default_factory=lambda: [-3, -2, -1])
    """Which of its outputs are the levels."""
    width: int = 256
    encoder_layers: int = 6
    """With none, the pre-trained backbone is used frozen and by name, unless it is an `rcnn`'s."""
    heads: int = 8
    samples: int = 4
    hidden: int = 1024
    caffe: bool = False
    """A ResNet as Caffe's: the stride on each stage's first 1 x 1 convolution, and colours not scaled."""

    @property
    def level_count(self) -> int:
        """The encoder's neck adds a level."""
        return len(self.stages) + (self.encoder_layers > 0)


@dataclass
class FusionSettings:
    """DeMF."""

    layers: int = 1
    heads: int = 8
    samples: int = 2
    levels: list[int] | None = None
    """The image levels that it reads, finest first; None for all."""
    hidden: int = 1024
    dropout: float = 0.4
    learn_offsets: bool = True
    """Otherwise the samples stay on their starting grid."""
    reference: Literal["projected", "predicted"] = "projected"
    outside: Literal["clamp", "ignore"] = "clamp"
    """What a candidate that the photo does not show reads: the image's edge, or nothing."""
    ensemble: bool = True
    """Pool every layer's boxes. Otherwise the last layer's are used alone."""


@dataclass
class DetrSettings:
    """Deformable DETR's decoder."""

    queries: int = 300
    layers: int = 6
    dropout: float = 0.1


@dataclass
class RcnnSettings:
    """Faster R-CNN."""

    anchor_size: float = 8.0
    """In cells of each level."""
    proposals: int = 1000
    examples: int = 512
    """The proposals of each photo that the second stage is trained on."""
    hidden: int = 1024


@dataclass
class ImageVoteSettings:
    """ImVoteNet."""

    min_score: float = 0.1
    """Of the 2D boxes that are used."""
    outside: Literal["clamp", "ignore"] = "ignore"
    """The texture of a seed that the photo does not show: the image's edge, as published, or nothing."""


@dataclass
class ConstraintSettings:
    """TSFF's constraint fusion."""

    min_score: float = 0.2
    """Of the 2D boxes that are used."""
    hidden_share: float = 0.2
    """The share of training samples whose 2D boxes are hidden, so that the model can do without them."""


@dataclass
class RefinerSettings:
    """A second stage for a voting model's best boxes."""

    count: int = 48
    """The boxes that it takes, and so the most that a frame can have."""


@dataclass
class SelectionSettings:
    """From every candidate's box to detections."""

    min_points: int = 6
    max_overlap: float = 0.25
    min_objectness: float = 0.05
    """For FCAF3D, which has no objectness, the least score. It has no use for `min_points`."""
    default_min_score: float = 0.5
    """What a person is shown unless they ask otherwise."""


@dataclass
class ModelSettings:
    inputs: InputSettings = field(default_factory=InputSettings)
    points: PointSettings = field(default_factory=PointSettings)
    head: HeadSettings = field(default_factory=HeadSettings)
    image: ImageSettings | None = None
    vote_mapping: bool = False
    fusion: FusionSettings | None = None
    """With no `image`, its layers have self-attention only."""
    detr: DetrSettings | None = None
    """A 2D detector on `image`: the whole model if it takes no points, and otherwise frozen within it."""
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    sparse: SparseSettings | None = None
    """Makes the point stream FCAF3D's, in place of `points` and `head.coding`."""
    rcnn: RcnnSettings | None = None
    """The other 2D detector."""
    detector_classes: list[str] | None = None
    """A frozen 2D detector's own, percent-encoded since recipes expand `${...}`. None for the model's."""
    pyramid_level: int = 2
    """The level of an `rcnn`'s pyramid that vote mapping reads."""
    image_votes: ImageVoteSettings | None = None
    constraint: ConstraintSettings | None = None
    refiner: RefinerSettings | None = None
    system: str | None = None
    """The name of a user's own `System`. Nothing is imported by it: the caller must pass that class."""

    @property
    def has_detector_2d(self) -> bool:
        return bool(self.detr or self.rcnn)

    @property
    def stores_backbone(self) -> bool:
        """Whether its image stream comes from a 2D stage, and is stored with the model."""
        return self.image is not None and (self.image.encoder_layers > 0 or self.rcnn is not None)
