"""Labels that are only a point or a rectangle in the photo, and LabelMe's and COCO's files of them."""

import re
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.io.labels import class_name
from rgbdet.io.reading import error_context, read_json

_HEAD_BYTES = 1 << 16
"""How much of a file is read to tell its kind. Only COCO's licences and notes come before the telling key."""
_KINDS = {
    "labelme": re.compile(rb'"shapes"\s*:\s*\['),
    "coco": re.compile(rb'"(images|annotations|categories)"\s*:\s*\['),
}
_OUTLINED = ("rectangle", "polygon", "oriented_rectangle", "mask")
"""LabelMe's shapes that stand for the rectangle around their points."""
_EXAMPLES = '{"label": "fan", "point_2d": [310, 95]} or {"label": "fan", "box_2d": [280, 60, 340, 150]}'

_Record = TypeVar("_Record")
_Side = Annotated[int, msgspec.Meta(ge=1, le=2**20)]


class Click(NamedTuple):
    """A point on an object, or a rectangle around it."""

    label: str
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom in pixels, where 0 is the first pixel's centre. A point's are equal."""
    source: str
    """Its file and its place there, for messages."""
    photo_size: tuple[int, int] | None = None
    """The width and height of the image that was clicked, if the file states them."""

    @property
    def is_point(self) -> bool:
        """Whether it is a point rather than a rectangle."""
        return self.corners[:2] == self.corners[2:]


def make_click(label: str, points: ArrayLike, source: str, size: tuple[int, int] | None = None) -> Click:
    """The click at one of (N, 2) `points`, or around several. Refuses what cannot have been meant."""
    places = np.reshape(points, (-1, 2))
    if not (name := class_name(label)):
        raise InputError(f"{source} has no class name. Give it one.")
    if not len(places) or not np.isfinite(places).all():
        raise InputError(f"{source} ({name!r}) has no place in the photo. Correct or remove it.")
    left, top, right, bottom = np.r_[places.min(0), places.max(0)].tolist()
    return Click(name, (left, top, right, bottom), source, size)


class _Entry(msgspec.Struct):
    label: str
    point_2d: tuple[float, float] | None = None
    box_2d: tuple[float, float, float, float] | None = None
    ignore: bool = False


def split_clicks(record: Any, path: Path) -> tuple[Any, list[Click]]:
    """A parsed label file of our own without the entries that have no 3D box, and those as clicks."""
    if not (isinstance(record, dict) and isinstance(record.get("boxes"), list)):
        return record, []
    boxes, clicks = [], []
    for number, entry in enumerate(record["boxes"], 1):
        keys = entry.keys() if isinstance(entry, dict) else set()
        if keys & {"center", "size", "yaw"} or not keys & {"point_2d", "box_2d"}:
            boxes.append(entry)
            continue
        source = f"{path}: box {number}"
        try:
            stated = msgspec.convert(entry, _Entry, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{source}: {error}. Write it like {_EXAMPLES}.") from None
        if stated.ignore:
            raise InputError(f'{source} is to be ignored, which needs a 3D box. Use "unlabelled" instead.')
        if (box := stated.box_2d) and (box[2] < box[0] or box[3] < box[1]):
            raise InputError(f"{source} ends before it starts. Give left, top, right, bottom.")
        clicks.append(make_click(stated.label, stated.box_2d or stated.point_2d or (), source))
    return record | {"boxes": boxes}, clicks


def kind_of(path: Path) -> str | None:
    """`labelme` or `coco` for a JSON file of that tool's, and None for any other."""
    with error_context(path), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return next((kind for kind, key in _KINDS.items() if key.search(head)), None)


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: _Side | None = None
    image_height: _Side | None = None


def read_labelme(path: Path) -> list[Click]:
    """The shapes that LabelMe saved for one photo. Any that encloses an area counts as a rectangle."""
    record = _parse(path, _LabelMe, "LabelMe")
    size = (record.image_width, record.image_height) if record.image_width and record.image_height else None
    clicks = []
    for number, shape in enumerate(record.shapes, 1):
        # LabelMe counts from the first pixel's corner.
        source, points = f"{path}: shape {number}", np.reshape(shape.points, (-1, 2)) - 0.5
        if shape.shape_type == "circle" and len(points) == 2:
            points = points[0] + np.linalg.norm(points[1] - points[0]) * np.array([[-1], [1]])
        elif shape.shape_type not in ("point", None, *_OUTLINED):
            raise InputError(
                f"{source} ({shape.label!r}) is a {shape.shape_type}, which marks no object. "
                "Replace it with a point or a rectangle."
            )
        clicks.append(make_click(shape.label, points, source, size))
    return clicks


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: _Side | None = None
    height: _Side | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


class PhotoLabels(NamedTuple):
    """What a file says of one photo."""

    clicks: list[Click]
    unlabelled: list[str]
    """The classes whose objects it may hold without clicks."""


def read_coco(path: Path) -> dict[str, PhotoLabels]:
    """The boxes of a COCO file, by the stem of each photo's name. A crowd makes its class unlabelled."""
    record = _parse(path, _Coco, "COCO")
    images, names = {each.id: each for each in record.images}, {c.id: c.name for c in record.categories}
    # Windows paths split at either slash.
    stems = {each.id: PureWindowsPath(each.file_name).stem for each in record.images}
    photos = {stem: PhotoLabels([], []) for stem in stems.values()}
    if len(photos) < len(record.images):
        raise InputError(f"{path}: two images have the same id or name. Give each its own.")
    for number, each in enumerate(record.annotations, 1):
        source = f"{path}: annotation {number}"
        if each.image_id not in images or each.category_id not in names:
            raise InputError(f"{source} has an image or a category that the file lacks. Export it again.")
        image, (left, top, width, height) = images[each.image_id], each.bbox
        if min(width, height) < 0:
            raise InputError(f"{source} has a negative size. A bbox is left, top, width and height.")
        size = (image.width, image.height) if image.width and image.height else None
        corners = np.array([left, top, left + width, top + height]) - 0.5
        click, photo = make_click(names[each.category_id], corners, source, size), photos[stems[image.id]]
        if each.iscrowd:
            photo.unlabelled.append(click.label)
        else:
            photo.clicks.append(click)
    return photos


def _parse(path: Path, kind: type[_Record], tool: str) -> _Record:
    try:
        return msgspec.convert(read_json(path), kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Save it again in {tool}'s format.") from None
