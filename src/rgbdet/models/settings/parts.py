"""The settings of the parts that models are made of.

The defaults are those of mmdetection3d's VoteNet and of the DeMF paper. Lengths are in metres.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from rgbdet.schema import Count, Few, Index, Length, Natural, Settings, Share, Width, require


class AbstractionSettings(Settings):
    """One set abstraction: `count` centres, each pooling `neighbours` points within `radius`."""

    count: Annotated[int, Meta(ge=2, le=65_536)]
    """The number of centres, chosen by furthest point sampling."""
    radius: Length
    """The radius of each centre's ball query."""
    neighbours: Annotated[int, Meta(ge=1, le=1024)]
    """How many points each centre pools."""
    widths: Annotated[list[Width], Meta(min_length=1, max_length=32)]
    """The output width of each layer of its MLP."""
    pool_early: bool = False
    """Pool after the first linear map, so that the layers run once a centre and not once a neighbour."""


class PointSettings(Settings):
    """PointNet++ and voting."""

    levels: Annotated[list[AbstractionSettings], Meta(min_length=2, max_length=32)] = field(
        default_factory=lambda: [
            AbstractionSettings(2048, 0.2, 64, [64, 64, 128]),
            AbstractionSettings(1024, 0.4, 32, [128, 128, 256]),
            AbstractionSettings(512, 0.8, 16, [128, 128, 256]),
            AbstractionSettings(256, 1.2, 16, [128, 128, 256]),
        ]
    )
    """The set abstractions, finest first. The second one's centres are the seeds."""
    seed_width: Width = 256
    """The width of each seed's features."""
    candidates: AbstractionSettings = field(
        default_factory=lambda: AbstractionSettings(256, 0.3, 16, [128] * 3)
    )
    """The set abstraction that groups votes into candidate objects."""
    sample_in_training: Literal["seeds", "votes"] = "seeds"
    """Which positions the candidates are spread over in training. In detection it is always the seeds."""

    def __post_init__(self) -> None:
        counts = [level.count for level in self.levels]
        is_falling = counts == sorted(counts, reverse=True)
        require(is_falling and counts[-1] >= 3, "levels needs falling counts of at least 3")
        require(self.candidates.count <= counts[1], "candidates.count must not exceed the second level's")

    def check(self, refiner: "RefinerSettings | None") -> None:
        """Refuses a refiner that takes more boxes than there are candidates."""
        fits = refiner is None or refiner.count <= self.candidates.count
        require(fits, "refiner.count must not exceed points.candidates.count")


class SparseSettings(Settings):
    """FCAF3D's sparse ResNet and its target assignment."""

    voxel_size: Length = 0.01
    """The side of an input voxel, in metres."""
    widths: Annotated[list[Width], Meta(min_length=2, max_length=6)] = field(
        default_factory=lambda: [64, 128, 256, 512]
    )
    """Each level's width. The first has cells of 8 voxels, and each later one of twice as many."""
    blocks: list[Few] = field(default_factory=lambda: [3, 4, 6, 3])
    """Each level's number of residual blocks."""
    max_voxels: Annotated[int, Meta(ge=1, le=2**31)] = 100_000
    """The neck prunes each level of a scene to this many."""
    oriented: bool = True
    """Predict each box's yaw. If false, every yaw is 0."""
    min_inside: Natural = 27
    """A true box is assigned to the coarsest level on which it holds this many locations."""
    positives: Count = 18
    """How many of a true box's most central locations are positive."""
    level_boxes: Count = 1000
    """Without fusion, how many of each level's best boxes go on to NMS."""
    candidates: Annotated[int, Meta(ge=2, le=65_536)] = 256
    """With fusion, how many of the best locations go through it."""
    fusion_width: Width = 256
    """With fusion, the width of those candidates' features."""
    color_scale: Length = 1.0
    """The value of white. FCAF3D's authors trained on SUN RGB-D with 1 / 255."""
    mirrored_overlap: bool = False
    """Run NMS with every yaw reversed, as the authors' code does."""

    def __post_init__(self) -> None:
        require(len(self.widths) == len(self.blocks), "widths and blocks each need one entry a level")


class HeadSettings(Settings):
    """A detection head."""

    width: Width = 128
    """The width of its hidden layers. For FCAF3D, that of the neck's output."""


class BoxHeadSettings(HeadSettings):
    """A voting model's head, with its box coding and its target assignment."""

    coding: Literal["size_bins", "face_distances", "direct", "solid"] = "size_bins"
    """How a box is written as numbers for the head to predict."""
    positive_radius: Length = 0.3
    """A candidate within this many metres of a true centre is positive."""
    negative_radius: Length = 0.6
    """A candidate further than this many metres from every true centre is negative."""

    def __post_init__(self) -> None:
        require(
            self.positive_radius <= self.negative_radius, "positive_radius must not exceed negative_radius"
        )


class ImageSettings(Settings):
    """An image backbone, and the deformable encoder after it."""

    backbone: str = "resnet50.tv_in1k"
    """The name of a timm model."""
    stages: Annotated[list[Annotated[int, Meta(ge=-256, le=256)]], Meta(min_length=1, max_length=32)] = field(
        default_factory=lambda: [-3, -2, -1]
    )
    """Which of the backbone's outputs are the levels. Negative numbers count from the last."""
    width: Width = 256
    """The number of channels that every level is projected to."""
    encoder_layers: Index = 6
    """With none, the pre-trained backbone is frozen and loaded by name. Faster R-CNN needs `pyramid` too."""
    pyramid: Annotated[int, Meta(ge=0, le=8)] = 0
    """Merge a frozen backbone's stages into this many levels, each half the size of the one before."""
    heads: Few = 8
    """The encoder's attention heads."""
    samples: Few = 4
    """The places that each of the encoder's heads reads on each level."""
    hidden: Width = 1024
    """The width of the encoder's feed-forward layers."""
    caffe: bool = False
    """A ResNet as Caffe's: the stride on each stage's first 1 x 1 convolution, and colours not scaled."""
    channel_dropout: Share = 0.0
    """The share of a frozen public backbone's channels that each training sample goes without."""

    def __post_init__(self) -> None:
        is_divisible = self.width % 32 == self.width % self.heads == 0
        require(is_divisible or not self.encoder_layers, "width must be a multiple of 32 and of heads")
        require(not (self.channel_dropout and self.encoder_layers), "channel_dropout needs encoder_layers=0")
        require(not (self.pyramid and self.encoder_layers), "pyramid needs encoder_layers=0")

    @property
    def level_count(self) -> int:
        """The number of feature maps. The encoder's neck adds one to the backbone's."""
        return self.pyramid or len(self.stages) + (self.encoder_layers > 0)


class FusionSettings(Settings):
    """DeMF."""

    layers: Few = 1
    """The number of fusion layers. A detection head follows each."""
    heads: Few = 8
    """The number of attention heads."""
    samples: Few = 2
    """The places that each head reads on each level of the image."""
    levels: Annotated[list[Index], Meta(max_length=32)] | None = None
    """The image levels that it reads, finest first, or null for all."""
    hidden: Width = 1024
    """The width of the feed-forward layers."""
    dropout: Share = 0.4
    """The dropout rate in training."""
    learn_offsets: bool = True
    """Predict where to sample. If false, the samples stay on their starting grid."""
    reference: Literal["projected", "predicted"] = "projected"
    """Sample around the candidate's projection in the photo, or around a predicted point."""
    outside: Literal["clamp", "ignore"] = "clamp"
    """What a candidate outside the photo reads: its edge, or nothing. `ignore` makes photos optional."""
    ensemble: bool = True
    """Pool every layer's boxes. If false, only the last layer's are used."""

    def check(self, width: int, image: ImageSettings | None) -> None:
        """Refuses candidates of a `width`, or an `image` stream, that these layers cannot read."""
        is_divisible = width % 8 == width % self.heads == 0
        require(is_divisible, "the candidates' last width must be a multiple of 8 and of fusion.heads")
        if image and self.levels:
            last = image.level_count - 1
            require(max(self.levels) <= last, f"fusion.levels must be from 0 to {last}")


class DetrSettings(Settings):
    """Deformable DETR's decoder."""

    queries: Count = 300
    """The number of object queries."""
    layers: Few = 6
    """The number of decoder layers."""
    dropout: Share = 0.1
    """The dropout rate in training."""


class RcnnSettings(Settings):
    """Faster R-CNN's two stages."""

    anchor_size: Length = 8.0
    """The side of a square anchor, in cells of each level."""
    finest_size: Length | None = None
    """Pixels. A box under twice this size is pooled from the finest level. None is 7 times `anchor_size`."""
    proposals: Count = 1000
    """How many of each photo's proposals go to the second stage in detection."""
    examples: Count = 512
    """How many of each photo's proposals the second stage is trained on."""
    hidden: Width = 1024
    """The width of the second stage's layers."""


class ImageVoteSettings(Settings):
    """ImVoteNet's image votes."""

    min_score: Share = 0.1
    """2D boxes that score less than this are not used."""
    outside: Literal["clamp", "ignore"] = "ignore"
    """The texture of a seed that the photo does not show: the image's edge, as published, or nothing."""


class ConstraintSettings(Settings):
    """TSFF's constraint fusion."""

    min_score: Share = 0.2
    """2D boxes that score less than this are not used."""
    hidden_share: Share = 0.2
    """The share of training samples whose 2D boxes are hidden, so that the model can do without them."""


class RefinerSettings(Settings):
    """A second stage for a voting model's best boxes."""

    count: Annotated[int, Meta(ge=2, le=65_536)] = 48
    """How many boxes it takes, and so the most that a frame can have."""
    margin: Length = 0.45
    """How many metres longer and wider than a box its grid is. Its corrections scale with this."""
    training_boxes: Count = 24
    """How many boxes of each frame it is trained on."""
    any_size: bool = False
    """For small and thin objects: a small box's margin shrinks, and IoU counts thin sides as thicker."""


class NamingSettings(Settings):
    """The sizes of the layer for typed names and teaching. It is fitted after training, by `tools.naming`."""

    image_width: Width
    """The channels of the image backbone's last stage."""
    names: Count
    """The number of names that it was fitted to."""
    texts: Count
    """The number of names whose text vectors it holds, as the rivals of a typed name."""


class TaughtClass(Settings):
    """A class that was added to a frozen network."""

    label: Natural
    """Its index among the model's classes."""
    refiner: Index | None = None
    """Its index in `TaughtSettings.refiners`, or None for the network's own refiner."""


class TaughtSettings(Settings):
    """What `finetune` has added to a frozen network. It writes these itself."""

    network_classes: Count
    """How many of the model's classes, from the first, the network itself has."""
    classes: Annotated[list[TaughtClass], Meta(min_length=1, max_length=4096)]
    """The classes that were taught."""
    refiners: Annotated[list[Count], Meta(max_length=256)] = field(default_factory=list)
    """One for each run on 3D boxes: how many classes the model then had."""

    def __post_init__(self) -> None:
        exist = all(each.refiner is None or each.refiner < len(self.refiners) for each in self.classes)
        require(exist, "a class names a refiner that is not there")


class DisplaySettings(Settings):
    """Which detections a person is shown."""

    default_min_score: Share = 0.5
    """The default of `--min-score`."""
    same_object_iou: Share = 0.25
    """Of two boxes of different classes that overlap more than this, only the better is shown."""


class NmsSettings(DisplaySettings):
    """Which boxes become detections."""

    min_objectness: Share = 0.05
    """Boxes with less objectness are dropped. For FCAF3D, which has none, this is the least score."""
    max_overlap: Share = 0.25
    """The IoU threshold of NMS."""


class SelectionSettings(NmsSettings):
    """Which of a voting model's boxes become detections."""

    min_points: Natural = 6
    """A box that holds fewer of the sampled points is dropped."""
    refiner_class_weight: Share = 0.5
    """How much a refiner's opinion of the class counts against the first stage's."""
