"""One view of a scene: what a detector is given."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.geometry import tiling
from rgbdet.geometry.arrays import as_pose, as_rotation
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.calibration import as_camera, fit_camera
from rgbdet.geometry.camera import Camera, project
from rgbdet.geometry.cloud import Cloud
from rgbdet.geometry.cloud_axes import camera_from_cloud, check_scale, level_cloud
from rgbdet.geometry.depth_map import DepthMap
from rgbdet.geometry.floor import MARGIN, MIN_CAMERA_HEIGHT, SLOPE, Floor, check_camera_height, find_floor
from rgbdet.geometry.gravity import Gravity, level_depth
from rgbdet.geometry.photo import (
    as_photo,
    colors_at,
    column_span,
    photo_fault,
    quarter_turns,
    turns_to_upright,
    upright_photo,
)
from rgbdet.geometry.sampling import density_cap_depth, is_far_or_central, sample_indices, thin_near_points
from rgbdet.geometry.segmentation import Segmentation, assign_points
from rgbdet.geometry.tiling import Tile
from rgbdet.geometry.units import check_floor, depth_in_metres
from rgbdet.geometry.world import Survey, World
from rgbdet.io.cameras import NO_CAMERA, read_camera
from rgbdet.io.clouds import is_cloud, read_cloud
from rgbdet.io.color import read_photo
from rgbdet.io.depth import read_depth
from rgbdet.io.reading import error_context

Up = ArrayLike | Literal["auto"] | None

_MAX_DROPPED = 0.15
"""Reflections are a smaller share of the points, so dropping more means that the floor is wrong."""


class Frame:
    """Depth or a cloud, its photo if it has one, and the direction of gravity. It copies what it is given.

    Args:
        depth: (H, W) distances along the optical axis. Zero, NaN, infinity and 65,535 mean no reading.
        color: (H, W, 3) RGB of the same view at any resolution, stored the same way round as `depth`.
        camera: a `Camera`, its 3 x 3 matrix, or fx, fy, cx, cy.
        depth_unit: `mm`, `cm`, `m` or metres a unit. By default the camera's, or else millimetres for whole
            numbers and metres for floats.
        up: against gravity, in the camera frame, or the whole 3 x 3 `upright_from_camera`. By default the
            camera's tilt, or else an estimate; `auto` always estimates.
        rotate: the degrees clockwise that stand the images upright: 0, 90, 180 or 270. By default the
            surfaces decide, if up is estimated.
        camera_height: metres above the floor. By default the floor is found.
        pose: 4 x 4, camera to world. The world's z is taken as up only if the surfaces agree.
        timestamp: in seconds.
        world: the pose's world, if its up and its floor are known. `up` and `camera_height` win over it.
        name: the frame's name in results.
    """

    name: str
    depth: np.ndarray | None = None
    """(H, W) float32 metres as stored, not turned, 0 where there is no reading; None for a cloud."""
    color: np.ndarray | None = None
    """(H, W, 3) uint8 RGB, the right way up and without lens distortion."""
    camera: Camera | None = None
    """At the resolution of `depth`, or of a cloud's photo."""
    upright_from_camera: np.ndarray
    """The rotation from the input's own axes to the upright frame."""
    projection: np.ndarray | None = None
    """The 3 x 4 matrix from upright points to pixels of `color`; None without a photo."""
    pose: np.ndarray | None = None
    timestamp: float | None = None
    origin: Path | None = None
    """The file or recording that it was read from."""
    _source: DepthMap | Cloud
    _turns = 0
    _world: World | None = None
    _is_tile = False

    def __init__(
        self,
        depth: ArrayLike,
        color: ArrayLike | None,
        camera: Camera | ArrayLike,
        *,
        depth_unit: str | float | None = None,
        up: Up = None,
        rotate: int | None = None,
        camera_height: float | None = None,
        pose: ArrayLike | None = None,
        timestamp: float | None = None,
        world: World | None = None,
        name: str = "frame",
    ) -> None:
        camera, turns = as_camera(camera), None if rotate is None else quarter_turns(rotate)
        self.depth, unit = depth_in_metres(depth, depth_unit, camera.depth_units_per_metre)
        photo = None if color is None else as_photo(color)
        self.camera = fit_camera(camera, _size(self.depth), _size(photo))
        self.pose, self.timestamp = None if pose is None else as_pose(pose, "pose"), timestamp
        source = DepthMap(self.depth, self.camera, unit)
        if world is not None and self.pose is not None and up is None:
            self._world, gravity = world, world.gravity_at(self.pose)
        else:
            gravity = level_depth(source, up, turns, self.pose)
        self._set_source(name, source, gravity, camera_height)
        self._set_photo(photo, self.upright_from_camera, turns or 0)
        if unit.is_suspect:
            check_floor(unit, self.floor)

    @classmethod
    def from_points(
        cls,
        points: ArrayLike,
        *,
        point_colors: ArrayLike | None = None,
        color: ArrayLike | None = None,
        camera: Camera | ArrayLike | None = None,
        depth_unit: str | float | None = None,
        up: Up = None,
        upright_from_camera: ArrayLike | None = None,
        camera_from_points: ArrayLike | None = None,
        rotate: int | None = None,
        camera_height: float | None = None,
        name: str = "frame",
    ) -> "Frame":
        """A frame from a point cloud. The arguments that are not listed are `Frame`'s.

        Args:
            points: (N, 3) or (H, W, 3) in any axes, in metres unless `depth_unit` is given.
            point_colors: RGB of the same shape.
            color: a photo, if the points are one view of `camera`.
            up: against gravity, in the points' axes. By default the surfaces choose among z, y and -y.
            upright_from_camera: the whole 3 x 3 rotation from the points' axes, in place of `up`.
            camera_from_points: the 3 x 3 rotation into the camera's frame. By default it is found.
            camera_height: metres from the floor up to the origin.
        """
        frame = cls.__new__(cls)
        cloud = Cloud(points, point_colors, depth_unit, one_view=None if camera is None else True)
        check_scale(cloud)
        photo = None if color is None else as_photo(color)
        if photo is not None and camera is None:
            raise InputError("A photo needs its camera. Give --camera, or leave the photo out.")
        if camera is not None:
            camera = as_camera(camera)
            frame.camera = camera if photo is None else fit_camera(camera, _size(photo))
        tilt = None if frame.camera is None else frame.camera.upright_from_camera
        turns, to_camera = None if rotate is None else quarter_turns(rotate), np.eye(3)
        if camera_from_points is not None:
            to_camera = as_rotation(camera_from_points, "camera_from_points")
        elif upright_from_camera is None and (photo is not None or tilt is not None or turns):
            to_camera = camera_from_cloud(cloud, tilt)
        if up is None and upright_from_camera is not None:
            up = as_rotation(upright_from_camera, "upright_from_camera")
        gravity = level_cloud(cloud, up, tilt, turns, to_camera)
        frame._set_source(name, cloud, gravity, camera_height)
        frame._set_photo(photo, gravity.upright_from_camera @ np.linalg.inv(to_camera), turns or 0)
        return frame

    @classmethod
    def read(
        cls,
        depth: str | Path,
        color: str | Path | None = None,
        camera: str | Path | Camera | ArrayLike | None = None,
        *,
        depth_unit: str | float | None = None,
        up: Up = None,
        rotate: int | None = None,
        camera_height: float | None = None,
        name: str | None = None,
    ) -> "Frame":
        """A frame from files. The arguments that are not listed are `Frame`'s.

        Args:
            depth: a depth image or a cloud.
            color: a photo. Its EXIF orientation acts as `rotate`, unless that is given.
            camera: a camera file, the text `fx,fy,cx,cy`, or whatever `Frame` takes.
            name: by default the stem of `depth`.
        """
        path = Path(depth)
        if color is not None and Path(color).resolve() == path.resolve():
            raise InputError(f"{path} is given as both depth and photo. Give the colour image, or none.")
        points, point_colors = read_cloud(path) if is_cloud(path) else (None, None)
        image = read_depth(path) if points is None else None
        camera = read_camera(camera) if isinstance(camera, str | Path) else camera
        photo, tagged = (None, 0) if color is None else read_photo(color, _size(image))
        options: dict[str, Any] = {
            "depth_unit": depth_unit,
            "up": up,
            "rotate": (tagged or None) if rotate is None else rotate,
            "camera_height": camera_height,
            "name": name or path.stem,
        }
        with error_context(path):
            if points is not None:
                frame = cls.from_points(
                    points, point_colors=point_colors, color=photo, camera=camera, **options
                )
            elif image is None or camera is None:
                raise InputError(f"{NO_CAMERA} If its camera file is beside it, give `detect` the folder.")
            else:
                frame = cls(image, photo, camera, **options)
        frame.origin = path
        return frame

    def _set_source(
        self, name: str, source: DepthMap | Cloud, gravity: Gravity, height: float | None
    ) -> None:
        check_camera_height(height, is_cloud=isinstance(source, Cloud))
        self.name, self._source, self._gravity, self.camera_height = name, source, gravity, height
        self.upright_from_camera = gravity.upright_from_camera

    def _set_photo(self, photo: np.ndarray | None, upright_from_optical: np.ndarray, turns: int) -> None:
        if photo is not None and self.camera is not None:
            self._turns = turns_to_upright(upright_from_optical[2], otherwise=turns)
            self.color, self.projection = upright_photo(photo, self.camera, self._turns)
            self.projection[:, :3] = self.projection[:, :3] @ np.linalg.inv(upright_from_optical)

    @cached_property
    def photo_fault(self) -> str | None:
        """`too dark`, `blown out` or `blank` if the photo shows nothing of use; otherwise None."""
        return None if self.color is None else photo_fault(self.color)

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        return self._source.sample()

    @cached_property
    def _floor(self) -> Floor:
        if self.camera_height is not None:
            return Floor(-self.camera_height, -self.camera_height - MARGIN, "camera_height")
        points, solid = self._sample
        own = find_floor(points @ self.upright_from_camera.T, solid, one_view=self._source.view is not None)
        return own if self._world is None or self.pose is None else self._world.floor_at(self.pose, own)

    @cached_property
    def _kept(self) -> np.ndarray:
        return np.flatnonzero(self._source.above(self._gravity.up, self._floor.cut, SLOPE))

    @property
    def floor(self) -> float:
        """The floor's z in the upright frame, in metres."""
        return self._floor.z

    @property
    def is_one_view(self) -> bool:
        """Whether the points were all seen from the origin, unlike those of a scan."""
        return self._source.view is not None

    @property
    def point_count(self) -> int:
        """The length of `points`, without computing them."""
        return len(self._kept)

    @cached_property
    def points(self) -> np.ndarray:
        """(N, 3) upright points: every reading that is not under the floor.

        They are float32, or float64 for a cloud that lies over a kilometre from its origin.
        """
        return self._source.points(self._kept, self.upright_from_camera)

    @property
    def has_point_colors(self) -> bool:
        """Whether there is a photo or a coloured cloud."""
        return self.color is not None or (isinstance(self._source, Cloud) and self._source.colors is not None)

    @cached_property
    def point_colors(self) -> np.ndarray | None:
        """(N, 3) uint8 RGB of `points`: a cloud's own, or else the photo's, with grey outside it."""
        return self._colors(self._kept, self.points) if self.has_point_colors else None

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Samples (count, 3) of `points` in random order, with repeats only if there are too few.

        They are spread evenly over the pixels, but near surfaces are thinned if they would take most of them.
        """
        return self._source.points(self._sample_indices(count, rng), self.upright_from_camera)

    def draw_colored_points(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The same points as `draw_points`, and their `point_colors`."""
        indices = self._sample_indices(count, rng)
        points = self._source.points(indices, self.upright_from_camera)
        return points, self._colors(indices, points)

    def _sample_indices(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if not self.point_count:
            raise InputError(f"{self.name}: {self.notes[-1]}")
        pool = self._kept
        if count < len(pool) and self._cap_depth is not None:
            pool = pool.take(thin_near_points(self._source.depths(pool), self._cap_depth, count))
        return pool[sample_indices(len(pool), count, rng)]

    @cached_property
    def _cap_depth(self) -> float | None:
        view = self._source.view
        return None if view is None else density_cap_depth(self._sample[0], view)

    def _colors(self, indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        if isinstance(self._source, Cloud) and self._source.colors is not None:
            return self._source.colors.take(indices, axis=0)
        if self.color is None or self.projection is None:
            raise InputError(f"{self.name} has no colours. Give a photo with --color, or a coloured cloud.")
        return colors_at(self.color, project(self.projection, points))

    def cropped(self) -> "Frame":
        """The frame with any near walls cut from the sides of a wide photo, which a model would shrink."""
        view = self._source.view
        if self.color is None or self.projection is None or view is None or self._cap_depth is None:
            return self
        points, solid = self._sample
        points = points[solid & is_far_or_central(points, view, self._cap_depth)]
        columns = project(self.projection, points @ self.upright_from_camera.T)[:, 0]
        if (kept := column_span(columns, self.color.shape[1])) is None:
            return self
        shift = np.array([[1, 0, -kept.start], [0, 1, 0], [0, 0, 1]])
        return self._replace(color=self.color[:, kept].copy(), projection=shift @ self.projection)

    def _replace(self, **changes: Any) -> "Frame":
        """A shallow copy with these attributes, and without the cached points that depend on them."""
        frame = Frame.__new__(Frame)
        stale = ("points", "point_colors")
        vars(frame).update({key: value for key, value in vars(self).items() if key not in stale}, **changes)
        return frame

    def tiles(self) -> list[Tile["Frame"]]:
        """What to run a model on: this frame, or the tiles of a scan or a hall. See `merge_tiles`."""
        source, whole = self._source, [Tile(self)]
        if self._is_tile or not self.point_count:
            return whole
        is_view = self.color is not None or (source.view is not None and self.floor < -MIN_CAMERA_HEIGHT)
        if isinstance(source, Cloud) and not is_view:
            kept = self._kept[:: 1 + self.point_count // tiling.MAX_SCAN_POINTS]
            points, normals = (
                each @ self.upright_from_camera.T for each in (source.xyz[kept], source.patches[1])
            )
            tiles = tiling.scan_tiles(points, normals, self.floor)
            return [self._cut(tile, kept, points) for tile in tiles] or whole
        if source.view is None or not tiling.is_hall(self._sample[0], source.view):
            return whole
        # Only the near part of a hall keeps the photo, which shows the rest too small to help.
        is_near, far = tiling.hall_tiles(self.points, self.floor)
        near = self._replace(_kept=self._kept[is_near], _is_tile=True)
        return [
            Tile(near, share=tiling.NEAR_SHARE),
            *(self._cut(tile, self._kept, self.points) for tile in far),
        ]

    def _cut(self, tile: Tile[np.ndarray], kept: np.ndarray, points: np.ndarray) -> Tile["Frame"]:
        """Makes the frame of a tile that indexes the readings `kept`, whose upright places are `points`."""
        frame, points = Frame.__new__(Frame), points[tile.frame]
        colors = self._colors(kept[tile.frame], points) if self.has_point_colors else None
        points = tile.localize(points)
        cloud = Cloud(points @ np.linalg.inv(self.upright_from_camera).T, colors, "m", one_view=False)
        frame._set_source(self.name, cloud, self._gravity, -tiling.VIEW_CENTRE[2])
        return Tile(frame, tile.offset, tile.share, tile.yaw)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What whoever reads this frame's boxes should know, each with its cure."""
        if not (readings := self._source.count()):
            return ("There are no points: every value is zero, NaN, infinite or saturated.",)
        notes = list(self._source.unit.notes)
        if self._gravity.doubt and self._gravity.source == "option":
            notes.append(f"--up is doubtful: {self._gravity.doubt}. Give the opposite of gravity.")
        elif self._gravity.doubt:
            cure = "--up x,y,z" if self.depth is None else "--up x,y,z, or --rotate for a turned frame"
            notes.append(f"The estimate of up is doubtful: {self._gravity.doubt}. Give {cure}.")
        if turned := self._gravity.turned:
            notes.append(
                f"The frame was not upright, so it was turned {turned} degrees clockwise. "
                f"Give --rotate {turned} to confirm that, or --rotate 0 to keep it as it is."
            )
        if (dropped := 1 - self.point_count / readings) > _MAX_DROPPED:
            notes.append(
                f"{dropped:.0%} of the points are under the floor and left out. Check --camera-height."
            )
        return tuple(notes)

    def segment(self, boxes: Boxes) -> Segmentation:
        """Finds each box's own points and its mask, without the floor, its support or its neighbours."""
        array = boxes.relevelled(self.upright_from_camera).array
        owners, image = assign_points(self.points, array, is_one_view=self.is_one_view), None
        if self.depth is not None:
            image = np.full(self.depth.shape, -1, owners.dtype)
            image.flat[self._kept] = owners
        return Segmentation(self.points, owners, image)

    def survey(self) -> Survey:
        """What a depth image with a pose shows of its world."""
        assert isinstance(self._source, DepthMap) and self.pose is not None
        return Survey.of(self._source, self.pose, self._gravity)

    def report(self) -> dict[str, Any]:
        """What was assumed or estimated, ready for JSON."""
        unit, distance = self._source.unit, self._source.median_distance()
        known = {
            "timestamp": None if self.timestamp is None else float(self.timestamp),
            "pose": None if self.pose is None else (self.pose.round(9) + 0.0).tolist(),
        }
        return {
            **{key: value for key, value in known.items() if value is not None},
            "depth_unit": {"metres": 1 / unit.per_metre, "source": unit.source, "median_distance": distance},
            "up": {
                "direction": (self._gravity.up.round(6) + 0.0).tolist(),
                "source": self._gravity.source,
                "doubtful": self._gravity.doubt is not None,
                "photo_turned": 90 * self._turns,
            },
            "floor": {"z": round(self.floor, 3) if self.point_count else None, "source": self._floor.source},
            "points": self.point_count,
        }


def _size(image: np.ndarray | None) -> Any:
    """Width and height, or None for None."""
    return None if image is None else image.shape[1::-1]
