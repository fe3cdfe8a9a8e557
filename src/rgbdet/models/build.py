"""From settings to a model."""

from collections.abc import Sequence

from rgbdet.errors import InputError
from rgbdet.models.deformable_detr import DeformableDetr
from rgbdet.models.faster_rcnn import FasterRcnn
from rgbdet.models.fcaf3d import Fcaf3d
from rgbdet.models.settings import ModelSettings, SparseSettings
from rgbdet.models.system import System
from rgbdet.models.votenet import VoteNet


def build_model(
    settings: ModelSettings, classes: Sequence[str], *, pretrained: bool = False, with_image: bool = True
) -> System:
    """An untrained model. `pretrained` starts a backbone that is to be trained from timm's weights.

    `with_image=False` leaves a 3D model's image stream out.
    """
    _check(settings)
    if settings.inputs.points == 0:
        return (FasterRcnn if settings.rcnn else DeformableDetr)(settings, classes, pretrained=pretrained)
    return (Fcaf3d if settings.sparse else VoteNet)(settings, classes, with_image=with_image)


def _check(settings: ModelSettings) -> None:
    """Refuses settings that do not fit together, by their names in a recipe."""
    image, fusion, points, limits = (
        settings.image,
        settings.fusion,
        settings.points,
        settings.inputs.image_limits,
    )
    counts = [level.count for level in points.levels]
    rules = {
        "inputs.image_limits is a long and then a short side": len(limits) == 2
        and limits[0] >= limits[1] > 0,
        "vote_mapping needs an image": image or not settings.vote_mapping,
        "an image needs fusion, vote_mapping, detr or rcnn": not image
        or fusion
        or settings.vote_mapping
        or settings.has_detector_2d,
        "points.levels needs two or more, with falling counts of at least 3": len(counts) > 1
        and counts == sorted(counts, reverse=True)
        and counts[-1] >= 3,
        "points.candidates.count must be from 2 to the second level's": 2
        <= points.candidates.count
        <= max(counts[1:], default=0),
    }
    rules |= _detector_rules(settings)
    if settings.sparse:
        rules |= _sparse_rules(settings.sparse, settings)
    if image and image.encoder_layers:
        rules["image.width must be a multiple of 32 and of image.heads"] = _divides(
            image.width, 32, image.heads
        )
    if fusion:
        rules["fusion.layers and fusion.samples must be at least 1"] = min(fusion.layers, fusion.samples) >= 1
        rules["the candidates' last width must be a multiple of 8 and of fusion.heads"] = _divides(
            settings.sparse.fusion_width if settings.sparse else points.candidates.widths[-1], 8, fusion.heads
        )
    if fusion and image:
        in_range = all(0 <= level < image.level_count for level in fusion.levels or ())
        rules[f"fusion.levels must be from 0 to {image.level_count - 1}"] = in_range
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise InputError(f"The model's settings do not fit together: {'; '.join(broken)}.")


def _detector_rules(settings: ModelSettings) -> dict[str, bool]:
    image, is_3d = settings.image, settings.inputs.points > 0
    reads_boxes = bool(settings.image_votes or settings.constraint)
    if not settings.has_detector_2d:
        return {
            "inputs.points is 0 only for a 2D detector": is_3d,
            "image_votes and constraint need detr or rcnn": not reads_boxes,
        }
    has_encoder, levels = bool(image and image.encoder_layers), len(image.stages) if image else 0
    return {
        "a 2D detector in a 3D model needs image_votes, constraint, vote_mapping or fusion": not is_3d
        or reads_boxes
        or settings.vote_mapping
        or settings.fusion is not None,
        "image_votes and constraint exclude each other": not (settings.image_votes and settings.constraint),
        "detr needs an image with encoder_layers": not settings.detr or has_encoder,
        "rcnn needs an image with no encoder_layers": not settings.rcnn or (levels > 0 and not has_encoder),
        "fusion reads the encoder of a detr, and not an rcnn": not (settings.fusion and settings.rcnn),
        f"pyramid_level must be from 0 to {levels - 1}": not (settings.rcnn and settings.vote_mapping)
        or 0 <= settings.pyramid_level < levels,
    }


def _sparse_rules(sparse: SparseSettings, settings: ModelSettings) -> dict[str, bool]:
    numbers = [sparse.voxel_size, sparse.color_scale, sparse.max_voxels, sparse.positives, sparse.level_boxes]
    return {
        "sparse needs inputs.colors": settings.inputs.colors,
        "sparse takes neither vote_mapping nor a 2D detector": not (
            settings.vote_mapping or settings.has_detector_2d
        ),
        "sparse.widths and sparse.blocks need one entry for each of 2 to 6 levels": 2
        <= len(sparse.widths)
        == len(sparse.blocks)
        <= 6,
        "sparse's sizes and counts must be above 0": all(
            number > 0 for number in [*numbers, *sparse.widths, *sparse.blocks]
        ),
        "sparse.candidates must be at least 2": sparse.candidates >= 2,
    }


def _divides(width: int, *divisors: int) -> bool:
    return all(divisor > 0 and width % divisor == 0 for divisor in divisors)
