"""Each architecture's settings. The key `architecture` says which one a recipe or a model file holds."""

from typing import ClassVar, TypeAlias

from msgspec import field
from typing_extensions import override

from rgbdet.geometry.batch import InputSettings
from rgbdet.models.settings.parts import (
    BoxHeadSettings,
    ConstraintSettings,
    DetrSettings,
    DisplaySettings,
    FusionSettings,
    HeadSettings,
    ImageSettings,
    ImageVoteSettings,
    NamingSettings,
    NmsSettings,
    PointSettings,
    RcnnSettings,
    RefinerSettings,
    SelectionSettings,
    SparseSettings,
    TaughtSettings,
)
from rgbdet.schema import Index, Settings, require


class ModelSettings(Settings, tag_field="architecture"):
    """What every architecture has."""

    is_2d: ClassVar[bool] = False
    """Whether it finds rectangles in the photo, and no 3D boxes."""

    inputs: InputSettings = field(default_factory=InputSettings)
    """How frames are prepared for the model."""
    image: ImageSettings | None = None
    """The image stream, or null for a model that reads no photo."""
    selection: DisplaySettings = field(default_factory=DisplaySettings)
    """Which boxes a person is shown."""
    system: str | None = None
    """The name of a user's own `System`. Nothing is imported by it: the caller must pass that class."""

    def __post_init__(self) -> None:
        require(self.is_2d != bool(self.inputs.points), "inputs.points is 0 for a 2D detector, and only then")

    @property
    def needs_photo(self) -> bool:
        """Whether a frame with no photo must be refused."""
        return True

    @property
    def has_2d_stage(self) -> bool:
        """Whether its image stream is trained as part of a 2D detector."""
        return self.image is not None

    @property
    def stores_backbone(self) -> bool:
        """Whether its image backbone was trained in that stage. Otherwise it is loaded by name."""
        return self.image is not None and self.has_2d_stage and not self.image.pyramid


class DeformableDetrSettings(ModelSettings, tag="deformable-detr"):
    """Deformable DETR."""

    is_2d = True

    inputs: InputSettings = field(default_factory=lambda: InputSettings(points=0))
    image: ImageSettings = field(default_factory=ImageSettings)
    detr: DetrSettings = field(default_factory=DetrSettings)
    """The decoder."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.image.encoder_layers, "detr needs an image with encoder_layers")


class FasterRcnnSettings(ModelSettings, tag="faster-rcnn"):
    """Faster R-CNN with a feature pyramid."""

    is_2d = True

    inputs: InputSettings = field(default_factory=lambda: InputSettings(points=0))
    image: ImageSettings = field(default_factory=lambda: ImageSettings(encoder_layers=0))
    rcnn: RcnnSettings = field(default_factory=RcnnSettings)
    """The region proposal network and the second stage."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.image.encoder_layers, "rcnn needs an image with no encoder_layers")


class PointModelSettings(ModelSettings):
    """A 3D detector, whose candidates may go through DeMF."""

    fusion: FusionSettings | None = None
    """DeMF's layers, or null for none. With no `image`, they have self-attention only."""

    @property
    @override
    def needs_photo(self) -> bool:
        return self.image is not None and self.fusion is not None and self.fusion.outside == "clamp"

    @property
    @override
    def has_2d_stage(self) -> bool:
        return self.image is not None and self.image.encoder_layers > 0


class Fcaf3dSettings(PointModelSettings, tag="fcaf3d"):
    """FCAF3D, and DeMF-FCAF3D."""

    inputs: InputSettings = field(default_factory=lambda: InputSettings(colors=True))
    selection: NmsSettings = field(default_factory=NmsSettings)
    """Which boxes become detections."""
    sparse: SparseSettings = field(default_factory=SparseSettings)
    """The sparse backbone and neck."""
    head: HeadSettings = field(default_factory=HeadSettings)
    """The detection head."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.inputs.colors, "sparse needs inputs.colors")
        require(self.fusion or not self.image, "an image needs fusion")
        if self.fusion:
            self.fusion.check(self.sparse.fusion_width, self.image)


class VotingSettings(PointModelSettings):
    """What VoteNet, ImVoteNet and TSFF share."""

    selection: SelectionSettings = field(default_factory=SelectionSettings)
    """Which boxes become detections."""
    points: PointSettings = field(default_factory=PointSettings)
    """The point backbone, and the grouping of votes."""
    head: BoxHeadSettings = field(default_factory=BoxHeadSettings)
    """The detection head."""
    vote_mapping: bool = False
    """Add the image's features to the seeds, as TSFF does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fusion:
            self.fusion.check(self.points.candidates.widths[-1], self.image)


class VoteNetSettings(VotingSettings, tag="votenet"):
    """VoteNet, and DeMF-VoteNet."""

    refiner: RefinerSettings | None = None
    """A second stage that fits the best boxes to the points, or null for none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.points.check(self.refiner)
        require(self.image or not self.vote_mapping, "vote_mapping needs an image")
        require(self.fusion or self.vote_mapping or not self.image, "an image needs fusion or vote_mapping")


class DenseVoteNetSettings(VoteNetSettings, tag="dense-votenet"):
    """The bundled model. Its radii are shares of the distance from the camera, and not metres."""

    naming: NamingSettings | None = None
    """Written by `tools.naming`, for typed names and teaching."""
    taught: TaughtSettings | None = None
    """Written by `finetune`, for the classes that it taught."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.naming or (self.image and not self.stores_backbone), "naming needs a public backbone"
        )
        require(self.naming or not self.taught, "taught needs naming")
        require(self.refiner or not (self.taught and self.taught.refiners), "taught.refiners needs a refiner")
        unused = {
            "head.coding": self.head.coding != "solid",
            "head.positive_radius": self.head.positive_radius != BoxHeadSettings().positive_radius,
            "head.negative_radius": self.head.negative_radius != BoxHeadSettings().negative_radius,
            "points.candidates.neighbours": self.points.candidates.neighbours != 1,
            "points.sample_in_training": self.points.sample_in_training != "seeds",
            "fusion.ensemble": self.fusion and self.fusion.ensemble,
            "selection.min_points": self.selection.min_points,
        }
        changed = ", ".join(key for key, is_changed in unused.items() if is_changed)
        # A user's own system may read them.
        require(self.system or not changed, f"dense-votenet has no use for {changed}")


class GuidedSettings(VotingSettings):
    """A voting model that is guided by a frozen 2D detector: either `rcnn` or `detr`."""

    image: ImageSettings = field(default_factory=ImageSettings)
    """The 2D detector's backbone."""
    rcnn: RcnnSettings | None = None
    """A Faster R-CNN as the 2D detector. Give this or `detr`."""
    detr: DetrSettings | None = None
    """A Deformable DETR as the 2D detector. Give this or `rcnn`."""
    detector_classes: list[str] | None = None
    """The 2D detector's classes, or null for the model's. Percent-encoded, as recipes expand `${...}`."""
    pyramid_level: Index = 2
    """The level of an `rcnn`'s pyramid that vote mapping reads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.rcnn) != bool(self.detr), "give either rcnn or detr")
        if isinstance(self.detector, FasterRcnnSettings):
            last = self.image.level_count - 1
            require(not self.fusion, "fusion reads the encoder of a detr, and not an rcnn")
            require(
                self.pyramid_level <= last or not self.vote_mapping, f"pyramid_level must be from 0 to {last}"
            )

    @property
    def detector(self) -> FasterRcnnSettings | DeformableDetrSettings:
        """The 2D detector's settings, as they were when it was trained alone."""
        if self.rcnn:
            return FasterRcnnSettings(image=self.image, rcnn=self.rcnn)
        return DeformableDetrSettings(image=self.image, detr=self.detr or DetrSettings())

    @property
    @override
    def needs_photo(self) -> bool:
        return True

    @property
    @override
    def has_2d_stage(self) -> bool:
        return True


class ImVoteNetSettings(GuidedSettings, tag="imvotenet"):
    """ImVoteNet."""

    image_votes: ImageVoteSettings = field(default_factory=ImageVoteSettings)
    """How 2D boxes become image votes."""


class TsffSettings(GuidedSettings, tag="tsff"):
    """TSFF. Its ablations switch off `vote_mapping` or `constraint`."""

    vote_mapping: bool = True
    constraint: ConstraintSettings | None = field(default_factory=ConstraintSettings)
    """Let 2D boxes choose and group the votes, or null for plain grouping."""
    refiner: RefinerSettings | None = None
    """A second stage that fits the best boxes to the points, or null for none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.points.check(self.refiner)
        is_read = self.vote_mapping or self.constraint or self.fusion
        require(is_read, "the 2D detector needs vote_mapping, constraint or fusion to read it")


AnyModelSettings: TypeAlias = (
    VoteNetSettings
    | DenseVoteNetSettings
    | ImVoteNetSettings
    | TsffSettings
    | Fcaf3dSettings
    | DeformableDetrSettings
    | FasterRcnnSettings
)

ARCHITECTURES: dict[str, type[ModelSettings]] = {
    kind.__struct_config__.tag: kind
    for kind in AnyModelSettings.__args__  # type: ignore[attr-defined]
}
