"""Settings that do not fit together, by their names in a recipe."""

from collections.abc import Iterator

from rgbdet.models.settings import FusionSettings, ModelSettings, PointSettings, SparseSettings


def find_conflicts(settings: ModelSettings) -> Iterator[str]:
    yield from _of_points(settings.points)
    yield from _of_image(settings)
    yield from _of_detector_2d(settings)
    if settings.sparse:
        yield from _of_sparse(settings.sparse, settings)
    if settings.fusion:
        yield from _of_fusion(settings.fusion, settings)
    if settings.refiner and (settings.sparse or settings.image_votes or not settings.inputs.points):
        yield "refiner is for a voting model without image_votes"
    if settings.refiner and not 2 <= settings.refiner.count <= settings.points.candidates.count:
        yield "refiner.count must be from 2 to points.candidates.count"


def _of_points(points: PointSettings) -> Iterator[str]:
    counts = [level.count for level in points.levels]
    if len(counts) < 2 or counts != sorted(counts, reverse=True) or counts[-1] < 3:
        yield "points.levels needs two or more, with falling counts of at least 3"
    elif not 2 <= points.candidates.count <= counts[1]:
        yield "points.candidates.count must be from 2 to the second level's"


def _of_image(settings: ModelSettings) -> Iterator[str]:
    image, limits = settings.image, settings.inputs.image_limits
    if len(limits) != 2 or not limits[0] >= limits[1] > 0:
        yield "inputs.image_limits is a long and then a short side"
    if settings.vote_mapping and not image:
        yield "vote_mapping needs an image"
    if image and not (settings.fusion or settings.vote_mapping or settings.has_detector_2d):
        yield "an image needs fusion, vote_mapping, detr or rcnn"
    if image and image.encoder_layers and not _divides(image.width, 32, image.heads):
        yield "image.width must be a multiple of 32 and of image.heads"


def _of_detector_2d(settings: ModelSettings) -> Iterator[str]:
    image, is_3d = settings.image, settings.inputs.points > 0
    reads_boxes = settings.image_votes or settings.constraint
    if not settings.has_detector_2d:
        if not is_3d:
            yield "inputs.points is 0 only for a 2D detector"
        if reads_boxes:
            yield "image_votes and constraint need detr or rcnn"
        return
    has_encoder, levels = image and image.encoder_layers, len(image.stages) if image else 0
    if is_3d and not (reads_boxes or settings.vote_mapping or settings.fusion):
        yield "a 2D detector in a 3D model needs image_votes, constraint, vote_mapping or fusion"
    if settings.image_votes and settings.constraint:
        yield "image_votes and constraint exclude each other"
    if settings.detr and not has_encoder:
        yield "detr needs an image with encoder_layers"
    if settings.rcnn and (has_encoder or not levels):
        yield "rcnn needs an image with no encoder_layers"
    if settings.rcnn and settings.fusion:
        yield "fusion reads the encoder of a detr, and not an rcnn"
    if settings.rcnn and settings.vote_mapping and not 0 <= settings.pyramid_level < levels:
        yield f"pyramid_level must be from 0 to {levels - 1}"


def _of_sparse(sparse: SparseSettings, settings: ModelSettings) -> Iterator[str]:
    numbers = [sparse.voxel_size, sparse.color_scale, sparse.max_voxels, sparse.positives, sparse.level_boxes]
    if not settings.inputs.colors:
        yield "sparse needs inputs.colors"
    if settings.vote_mapping or settings.has_detector_2d:
        yield "sparse takes neither vote_mapping nor a 2D detector"
    if not 2 <= len(sparse.widths) == len(sparse.blocks) <= 6:
        yield "sparse.widths and sparse.blocks need one entry for each of 2 to 6 levels"
    if not all(number > 0 for number in (*numbers, *sparse.widths, *sparse.blocks)):
        yield "sparse's sizes and counts must be above 0"
    if sparse.candidates < 2:
        yield "sparse.candidates must be at least 2"


def _of_fusion(fusion: FusionSettings, settings: ModelSettings) -> Iterator[str]:
    width = settings.sparse.fusion_width if settings.sparse else settings.points.candidates.widths[-1]
    if min(fusion.layers, fusion.samples) < 1:
        yield "fusion.layers and fusion.samples must be at least 1"
    if not _divides(width, 8, fusion.heads):
        yield "the candidates' last width must be a multiple of 8 and of fusion.heads"
    if (image := settings.image) and not all(0 <= level < image.level_count for level in fusion.levels or ()):
        yield f"fusion.levels must be from 0 to {image.level_count - 1}"


def _divides(width: int, *divisors: int) -> bool:
    return all(divisor > 0 and width % divisor == 0 for divisor in divisors)
