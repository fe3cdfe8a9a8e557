"""Oriented 3D boxes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_array
from rgbdet.geometry.levelling import LEVEL_CAMERA

Yaw = Literal["cw", "ccw"]
"""Which way a foreign file's angles run, seen from above. Ours are `ccw`."""

_UNIT_CORNERS = (
    np.array([(x, y, z) for z, (x, y) in product((-1, 1), ((1, 1), (-1, 1), (-1, -1), (1, -1)))]) / 2
)

_SAME_IOU = 0.25
"""Two boxes that overlap more than this are one object, whatever their classes."""
_SAME_CLASS_OVERLAP = 0.35
"""For two boxes of one class, as a share of the smaller. A partial view's box lies inside the whole."""
_PER_BOX = ("array", "class_ids", "scores", "boxes_2d", "ids")

EDGES = ((0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7))
"""Pairs of indices into `Boxes.corners`."""


@dataclass(frozen=True)
class Box:
    """One of `Boxes`, in plain Python numbers."""

    label: str
    score: float
    center: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw: float
    id: int | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Boxes:
    """The upright boxes of one frame.

    A box is its centre, its full size along its own x, y and z axes, and its yaw: counter-clockwise about +z
    seen from above, from the frame's +x to its own. Units are metres and radians.
    """

    array: np.ndarray
    """(N, 7): centre, size, yaw."""
    class_ids: np.ndarray
    """(N,) indices into `classes`."""
    scores: np.ndarray
    """(N,); 1 for true boxes."""
    classes: tuple[str, ...]
    upright_from_camera: np.ndarray = field(default_factory=LEVEL_CAMERA.copy)
    """The rotation from the input's own axes to the frame that these boxes are in."""
    boxes_2d: np.ndarray | None = None
    """(N, 4): left, top, right, bottom in the photo; NaN for a box that has none."""
    notes: tuple[str, ...] = ()
    """What a reader of this result should know, such as why it is empty."""
    ids: np.ndarray | None = None
    """(N,) a number for each box's object."""
    data: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Further fields by name, each with a row for each box. They follow indexing and concatenation."""
    ignored: "Boxes | None" = None
    """In ground truth: regions that count neither as objects nor as background."""
    unlabelled: tuple[str, ...] = ()
    """In ground truth: the classes that this frame was not labelled for."""

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        """All the boxes of one or more `parts`, in the first one's upright frame.

        Classes are joined by name. `boxes_2d`, `ids` and fields of `data` are kept if all parts have them.
        `ignored` and `unlabelled` are the first part's.
        """
        first = parts[0]
        classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
        parts = [part.relevelled(first.upright_from_camera) for part in parts]
        columns = [{**part._columns(), "class_ids": part.ids_in(classes)} for part in parts]
        joined: dict[str, Any] = dict.fromkeys(_PER_BOX) | _concatenate_shared(columns)
        return replace(
            first,
            **joined,
            data=_concatenate_shared([part.data for part in parts]),
            classes=classes,
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )

    def _columns(self) -> dict[str, Any]:
        return {name: column for name in _PER_BOX if (column := getattr(self, name)) is not None}

    @classmethod
    def from_labels(
        cls,
        array: ArrayLike = (),
        labels: Sequence[str] = (),
        scores: ArrayLike | None = None,
        *,
        upright_from_camera: ArrayLike = LEVEL_CAMERA,
        boxes_2d: ArrayLike | None = None,
    ) -> "Boxes":
        """Makes boxes whose `classes` are the distinct `labels`, in order of appearance.

        Args:
            array: (N, 7) centre and size in metres, and yaw in radians.
            labels: a class name for each box.
            scores: (N,); 1 unless given.
            upright_from_camera: (3, 3) rotation into the frame that the boxes are in.
            boxes_2d: (N, 4) left, top, right and bottom in pixels.
        """
        ids = {name: index for index, name in enumerate(dict.fromkeys(labels))}
        if len(rows := _as_rows(array)) != len(labels) or (
            scores is not None and np.size(scores) != len(rows)
        ):
            raise InputError(f"Give one label, and one score if any, for each of the {len(rows)} boxes.")
        return cls(
            rows,
            np.array([ids[label] for label in labels], dtype=np.int64),
            np.ones(len(labels)) if scores is None else np.asarray(scores, dtype=np.float64),
            tuple(ids),
            np.array(upright_from_camera, dtype=np.float64),
            None if boxes_2d is None else np.asarray(boxes_2d, dtype=np.float64).reshape(-1, 4),
        )

    @property
    def labels(self) -> list[str]:
        """Each box's class name."""
        return [self.classes[index] for index in self.class_ids.tolist()]

    @property
    def centers(self) -> np.ndarray:
        """(N, 3) in metres, in the upright frame."""
        return self.array[:, :3]

    @property
    def sizes(self) -> np.ndarray:
        """(N, 3) full lengths in metres along each box's own x, y and z."""
        return self.array[:, 3:6]

    @property
    def yaws(self) -> np.ndarray:
        """(N,) in radians, counter-clockwise from the frame's +x."""
        return self.array[:, 6]

    def ids_in(self, classes: Sequence[str]) -> np.ndarray:
        """(N,) each box's index in another list of classes, or -1 if its class is not there."""
        lookup = {name: index for index, name in enumerate(classes)}
        return np.array([lookup.get(name, -1) for name in self.classes], dtype=np.int64)[self.class_ids]

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Box]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Boxes({list(self)})" if len(self) <= 20 else f"Boxes({len(self)} boxes)"

    @overload
    def __getitem__(self, index: int) -> Box: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray) -> "Boxes": ...
    def __getitem__(self, index: int | slice | np.ndarray) -> "Box | Boxes":
        if isinstance(index, int | np.integer):
            x, y, z, dx, dy, dz, yaw = self.array[index].tolist()
            label = self.classes[self.class_ids[index]]
            number = None if self.ids is None else int(self.ids[index])
            return Box(label, float(self.scores[index]), (x, y, z), (dx, dy, dz), yaw, number)
        columns = {name: column[index] for name, column in self._columns().items()}
        return replace(self, **columns, data={name: column[index] for name, column in self.data.items()})

    def ignoring(self, mask: np.ndarray) -> "Boxes":
        """Moves the boxes at which an (N,) `mask` holds to `ignored`, replacing any that were there."""
        return replace(self[~mask], ignored=self[mask] if mask.any() else None)

    def poses(self, target_from_camera: ArrayLike | None = None) -> np.ndarray:
        """(N, 4, 4) transforms from each box's own axes to the camera's, or on to another frame.

        `target_from_camera` is a 3 x 3 rotation or a 4 x 4 transform, such as the camera's pose on a robot.
        """
        poses = np.tile(np.eye(4), (len(self), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = box_axes(self.array).swapaxes(1, 2), self.centers
        poses = _as_transform(np.linalg.inv(self.upright_from_camera)) @ poses
        return poses if target_from_camera is None else _as_transform(target_from_camera) @ poses

    def corners(self, target_from_camera: ArrayLike | None = None) -> np.ndarray:
        """(N, 8, 3) corners in the frame of `poses`: the bottom four, then the top four.

        Each four run counter-clockwise from the front left, the front being the box's own +x.
        """
        poses = self.poses(target_from_camera)
        return (_UNIT_CORNERS * self.sizes[:, None]) @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]

    def upright_corners(self) -> np.ndarray:
        """(N, 8, 3) `corners` in the upright frame, in metres."""
        return self.corners(self.upright_from_camera)

    def relevelled(self, upright_from_camera: np.ndarray) -> "Boxes":
        """The boxes under another (3, 3) upright rotation of the same camera.

        Centres are rotated, headings are projected onto the new horizontal plane, and sizes stay.
        """
        if np.array_equal(upright_from_camera, self.upright_from_camera):
            return self
        poses = self.poses(upright_from_camera)
        array = np.c_[poses[:, :3, 3], self.sizes, np.arctan2(poses[:, 1, 0], poses[:, 0, 0])]
        ignored = self.ignored and self.ignored.relevelled(upright_from_camera)
        return replace(self, array=array, upright_from_camera=upright_from_camera, ignored=ignored)


def box_iou(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """(N, M) intersection over union of (N, 7) and (M, 7) rows of centre, size and yaw."""
    import torch

    from rgbdet.ops import paired_iou

    first, second = (torch.tensor(_as_rows(rows)) for rows in (a, b))
    return paired_iou(first[:, None], second[None]).numpy()


def box_axes(boxes: np.ndarray) -> np.ndarray:
    """(N, 3, 3): the rows are each of (N, 7) boxes' own x, y and z."""
    axes, cos, sin = np.zeros((len(boxes), 3, 3)), np.cos(boxes[:, 6]), np.sin(boxes[:, 6])
    axes[:, 0, 0], axes[:, 0, 1], axes[:, 1, 0], axes[:, 1, 1], axes[:, 2, 2] = cos, sin, -sin, cos, 1
    return axes


def shared_volume(iou: Any, volume: Any, other_volume: Any) -> Any:
    """The volume of two boxes' intersection, from their IoU. Takes arrays or tensors that broadcast."""
    return iou * (volume + other_volume) / (1 + iou)


def association_iou(first: Boxes, second: Boxes, across_classes: float = _SAME_IOU) -> np.ndarray:
    """(N, M) IoU of the pairs of boxes that are one object, and 0 for the others.

    Boxes of two classes are one object above an IoU of `across_classes`.
    """
    if not (len(first) and len(second)):
        return np.zeros((len(first), len(second)))
    iou, volumes = box_iou(first.array, second.array), (first.sizes.prod(1)[:, None], second.sizes.prod(1))
    is_same_class = first.ids_in(second.classes)[:, None] == second.class_ids
    return iou * is_same_object(iou, *volumes, is_same_class, across_classes)


def is_same_object(
    iou: Any, volume: Any, other_volume: Any, is_same_class: Any, across_classes: float = _SAME_IOU
) -> Any:
    """The rule of `association_iou`, on arrays or tensors that broadcast. Volumes are in cubic metres."""
    shared = shared_volume(iou, volume, other_volume)
    fills_one = (shared > _SAME_CLASS_OVERLAP * volume) | (shared > _SAME_CLASS_OVERLAP * other_volume)
    return (is_same_class & fills_one) | (~is_same_class & (iou > across_classes))


def nms_groups(boxes: Boxes, across_classes: float = _SAME_IOU) -> np.ndarray:
    """Greedy NMS by `association_iou`, on boxes that are sorted by falling score.

    Returns:
        (N,) for each box, the index of the kept box that suppresses it, or its own if it is kept.
    """
    leaders, same = np.arange(len(boxes)), np.triu(association_iou(boxes, boxes, across_classes) > 0, 1)
    for first, second in zip(*np.nonzero(same), strict=True):
        if leaders[first] == first and leaders[second] == second:
            leaders[second] = first
    return leaders


def _concatenate_shared(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: np.concatenate([table[name] for table in tables]) for name in shared}


def _as_rows(boxes: ArrayLike) -> np.ndarray:
    rows = np.ascontiguousarray(as_array(boxes, "Boxes"), dtype=np.float64)
    if rows.size and (rows.ndim > 2 or rows.shape[-1] != 7):
        raise InputError(f"Boxes are rows of centre, size and yaw, of shape (N, 7); got {rows.shape}.")
    return rows.reshape(-1, 7)


def _as_transform(matrix: ArrayLike) -> np.ndarray:
    matrix = np.asarray(matrix)
    if matrix.shape not in ((3, 3), (4, 4)):
        raise InputError(f"A transform is a 3 x 3 or 4 x 4 matrix; got shape {matrix.shape}.")
    transform = np.eye(4)
    transform[: len(matrix), : len(matrix)] = matrix
    return transform
