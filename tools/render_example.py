"""Renders examples/room: a bedroom's photo, depth, camera file and true boxes.

    apt-get install sweethome3d-furniture
    pip install mitsuba mitsuba-oidn trimesh pillow scipy
    python tools/render_example.py examples/room

`build_room` makes the scene and `render_view` sees it from any pose. The room's frame has its origin on the
floor in the south-west corner, with x east, y north and z up.
"""

import argparse
import json
import re
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

import drjit
import mitsuba as mi
import mitsuba_oidn
import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

mi.set_variant("scalar_rgb")
mi.set_log_level(mi.LogLevel.Error)

WIDTH, HEIGHT, FOCAL_LENGTH = 640, 480, 525.0
CX, CY = (WIDTH - 1) / 2, (HEIGHT - 1) / 2
ROOM = (4.7, 4.5, 2.55)
EAST, NORTH, WEST, SOUTH = 0, 90, 180, -90


@dataclass(frozen=True)
class Piece:
    """A catalogue model, at its catalogue size unless it has another."""

    library: str
    model: str
    position: tuple[float, float, float]
    """Of the middle of its base."""
    facing: float
    """Degrees counter-clockwise from east."""
    label: str | None = None
    size: tuple[float, float, float] | None = None
    """Front to back, side to side, and height."""


@dataclass(frozen=True)
class Pose:
    """Where the camera is, and the degrees by which it is turned left from north and pitched down."""

    position: tuple[float, float, float]
    turn: float
    pitch: float

    @property
    def upright_from_camera(self) -> np.ndarray:
        return Rotation.from_euler("x", -90 - self.pitch, degrees=True).as_matrix()

    @property
    def room_from_upright(self) -> np.ndarray:
        return Rotation.from_euler("z", self.turn, degrees=True).as_matrix()


@dataclass(frozen=True)
class Room:
    scene: "mi.Scene"
    boxes: list[tuple[Piece, np.ndarray]]
    """Each labelled piece and its size."""


CC0, CC_BY, SCOPIA = "BlendSwap-CC-0", "BlendSwap-CC-BY", "Scopia"
PIECES = (
    Piece(CC0, "bed3", (2.72, 3.42, 0), SOUTH, "bed", (2.1, 1.6, 1.08)),
    Piece(CC0, "bedsideTable2", (1.56, 4.23, 0), SOUTH, "night_stand", (0.45, 0.5, 0.6)),
    Piece(CC_BY, "lamp", (1.56, 4.28, 0.6), SOUTH),
    Piece(SCOPIA, "kids_shelves", (0.66, 4.32, 0), SOUTH, "bookshelf", (0.32, 0.9, 1.8)),
    Piece(CC_BY, "biurko3", (0.33, 3.1, 0), EAST, "desk"),
    Piece(CC_BY, "laptop", (0.33, 3.0, 0.72), EAST - 15),
    Piece(CC_BY, "plaidChair", (1.0, 2.75, 0), WEST + 50, "chair", (0.48, 0.45, 0.88)),
    Piece(CC_BY, "chest", (4.41, 1.3, 0), WEST, "dresser"),
    Piece(SCOPIA, "curtain", (0.07, 3.85, 0.8), EAST, size=(0.06, 0.4, 1.55)),
    Piece(SCOPIA, "curtain", (0.07, 2.35, 0.8), EAST, size=(0.06, 0.4, 1.55)),
)
EXAMPLE_POSE = Pose((2.95, 0.15, 1.4), turn=19.7, pitch=11)


@cache
def read_catalogue(library: Path) -> dict[str, dict[str, str]]:
    """A furniture library's entries, by the names of their models."""
    with ZipFile(library) as archive:
        text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
    entries: dict[str, dict[str, str]] = {}
    for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*)$", text, re.MULTILINE):
        entries.setdefault(number, {})[key] = value.strip()
    return {entry["id"].split("#")[1]: entry for entry in entries.values()}


def load_piece(piece: Piece, libraries: Path) -> tuple[list["mi.Mesh"], np.ndarray]:
    """A piece's meshes, standing in their place, and its size."""
    library = libraries / f"{piece.library}.sh3f"
    entry = read_catalogue(library)[piece.model]
    model = PurePosixPath(entry["model"].lstrip("/"))
    with ZipFile(library) as archive:
        beside = (name for name in archive.namelist() if PurePosixPath(name).parent == model.parent)
        files = {PurePosixPath(name).name: archive.read(name) for name in beside}
    # Some models misname their file of materials.
    text = re.sub(rb"mtllib \S+", f"mtllib {model.stem}.mtl".encode(), files[model.name])
    parts = trimesh.load_scene(BytesIO(text), "obj", resolver=files).geometry.values()

    size = np.array(piece.size or [float(entry[side]) / 100 for side in ("depth", "width", "height")])
    # Once its own rotation is applied, a catalogue model has y up and its front towards +z.
    stand = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)[[2, 0, 1]]
    vertices = np.concatenate([part.vertices for part in parts]) @ stand.T
    low, high = vertices.min(0), vertices.max(0)
    place = Rotation.from_euler("z", piece.facing, degrees=True).as_matrix() * (size / (high - low))
    offset = piece.position - place @ [*(low + high)[:2] / 2, low[2]]
    return [to_mesh(part, place @ stand, offset) for part in parts], size


def to_mesh(part: trimesh.Trimesh, linear: np.ndarray, offset: np.ndarray) -> "mi.Mesh":
    visual = part.visual if part.visual.kind == "texture" else trimesh.visual.TextureVisuals()
    material, uv = visual.material, visual.uv
    textured = material.image is not None and uv is not None
    properties = mi.Properties()
    properties["bsdf"] = mi.load_dict(
        surface(material.image.convert("RGB") if textured else material.diffuse[:3])
    )
    corners = part.faces.ravel()
    counts = len(corners), len(part.faces)
    mesh = mi.Mesh("part", *counts, properties, has_vertex_normals=True, has_vertex_texcoords=textured)
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = (part.vertices[corners] @ linear.T + offset).astype(np.float32).ravel()
    buffers["faces"] = np.arange(len(corners), dtype=np.uint32)
    if textured:
        buffers["vertex_texcoords"] = (uv[corners] * [1, -1]).astype(np.float32).ravel()
    # This recomputes the normals, so ours go in afterwards.
    buffers.update()
    # Some models smooth their normals around sharp edges, which would darken flat faces.
    smooth, flat = part.vertex_normals[corners], part.face_normals.repeat(3, axis=0)
    normals = np.where((smooth * flat).sum(1, keepdims=True) > 0.8, smooth, flat) @ np.linalg.inv(linear)
    buffers["vertex_normals"] = trimesh.unitize(normals).astype(np.float32).ravel()
    buffers.update()
    return mesh


def surface(color: object, gloss: float = 0.0) -> dict:
    """A material from an 8-bit sRGB colour or picture."""
    linear = 0.9 * (np.asarray(color, dtype=np.float32) / 255) ** 2.2
    if linear.ndim == 1:
        texture = {"type": "rgb", "value": linear.tolist()}
    else:
        texture = {"type": "bitmap", "bitmap": mi.Bitmap(np.ascontiguousarray(linear)), "raw": True}
    if gloss:
        return {"type": "roughplastic", "diffuse_reflectance": texture, "alpha": 1 - gloss}
    return {"type": "twosided", "side": {"type": "diffuse", "reflectance": texture}}


def block(low: tuple, high: tuple, color: tuple) -> dict:
    low, high = np.array(low), np.array(high)
    place = mi.ScalarTransform4f().translate((low + high) / 2).scale((high - low) / 2)
    return {"type": "cube", "to_world": place, "bsdf": surface(color)}


def panel(center: tuple, size: tuple, normal: tuple, **material: dict) -> dict:
    """An upright or level rectangle of a width and height."""
    up = (0, 1, 0) if normal[2] else (0, 0, 1)
    place = mi.ScalarTransform4f().look_at(center, np.add(center, normal), up).scale([*np.divide(size, 2), 1])
    return {"type": "rectangle", "to_world": place, **material}


def glow(*radiance: float) -> dict:
    return {"type": "area", "radiance": {"type": "rgb", "value": radiance}}


def clouds(rng: np.random.Generator, cells: tuple[int, int], pixels: tuple[int, int]) -> np.ndarray:
    """Smooth noise of about unit spread. Both sizes are width, height."""
    coarse = Image.fromarray(rng.standard_normal(cells[::-1], dtype=np.float32))
    return np.asarray(coarse.resize(pixels, Image.Resampling.BICUBIC))


def floorboards(rng: np.random.Generator) -> np.ndarray:
    boards = []
    for _ in range(38):
        board = 1 + 0.05 * clouds(rng, (14, 12), (1200, 32))
        for joint in range(rng.integers(300), 1200, 300):
            board[:, joint:] *= rng.uniform(0.94, 1.06)
            board[:, joint] *= 0.6
        board[0] *= 0.65
        boards.append(board)
    return np.concatenate(boards)[..., None] * [160, 120, 84]


def landscape(rng: np.random.Generator) -> np.ndarray:
    """A print of hills under an evening sky."""
    rows = np.linspace(0, 1, 120)[:, None, None]
    picture = np.tile((1 - rows) * [190, 205, 215] + rows * [255, 190, 120], (1, 240, 1))
    for level, color in ((0.45, (130, 150, 165)), (0.62, (80, 115, 125)), (0.8, (45, 75, 75))):
        picture[rows[..., 0] > level + 0.07 * clouds(rng, (6, 1), (240, 1))] = color
    return picture[::-1]


def books(rng: np.random.Generator) -> list[dict]:
    """Rows of books on the bookshelf."""
    covers = [(130, 45, 40), (45, 70, 110), (215, 205, 185), (55, 90, 70), (190, 140, 60), (50, 50, 55)]
    blocks = []
    for shelf in (0.06, 0.391, 0.856, 1.157, 1.44):
        x, end = 0.26, rng.uniform(0.8, 1.02)
        while x < end:
            thickness, front, height = rng.uniform([0.02, 4.19, 0.17], [0.05, 4.23, 0.24])
            blocks.append(block((x, front, shelf), (x + thickness, 4.4, shelf + height), rng.choice(covers)))
            x += thickness + 0.002
    return blocks


def fittings(rng: np.random.Generator) -> list[dict]:
    """The walls, the floor, the lights and what hangs on the walls."""
    x, y, z = ROOM
    paint, white = (214, 208, 196), (240, 240, 236)
    daylight = glow(9, 9.6, 10.5)
    return [
        panel((x / 2, y / 2, 0), (x, y), (0, 0, 1), bsdf=surface(floorboards(rng), gloss=0.8)),
        block((0, 0, z), (x, y, z + 0.1), white),
        block((-0.1, 0, 0), (0, y, z), paint),
        block((x, 0, 0), (x + 0.1, y, z), paint),
        block((0, -0.1, 0), (x, 0, z), paint),
        block((0, y, 0), (x, y + 0.1, z), paint),
        # Skirting boards.
        *(block((side, 0, 0), (side + 0.015, y, 0.09), white) for side in (0, x - 0.015)),
        *(block((0, side, 0), (x, side + 0.015, 0.09), white) for side in (0, y - 0.015)),
        # The window over the desk, and its bars.
        panel((0.005, 3.1, 1.6), (1.2, 1.2), (1, 0, 0), emitter=daylight),
        *(block((0, at - 0.03, 1), (0.03, at + 0.03, 2.2), white) for at in (2.5, 3.1, 3.7)),
        *(block((0, 2.47, at - 0.025), (0.035, 3.73, at + 0.025), white) for at in (1, 1.8, 2.2)),
        # The print over the bed.
        block((2.22, y - 0.025, 1.37), (3.22, y, 1.93), (60, 45, 35)),
        panel((2.72, y - 0.027, 1.65), (0.94, 0.5), (0, -1, 0), bsdf=surface(landscape(rng))),
        panel((2.6, 1.7, z - 0.01), (0.9, 0.9), (0, 0, -1), emitter=glow(10, 9.6, 9)),
    ]


def build_room(libraries: Path) -> Room:
    """The furnished room, from a folder of Sweet Home 3D furniture libraries."""
    rng = np.random.default_rng(0)
    shapes, boxes = [*fittings(rng), *books(rng)], []
    for piece in PIECES:
        meshes, size = load_piece(piece, libraries)
        shapes += meshes
        if piece.label:
            boxes.append((piece, size))
    scene = mi.load_dict({"type": "scene", **{f"shape{i}": shape for i, shape in enumerate(shapes)}})
    return Room(scene, boxes)


def render_color(room: Room, pose: Pose, samples: int, shrink: int = 1) -> np.ndarray:
    width, height = WIDTH // shrink, HEIGHT // shrink
    _, down, forward = (pose.room_from_upright @ pose.upright_from_camera).T
    sensor = {
        "type": "perspective",
        "fov": np.degrees(2 * np.arctan(WIDTH / 2 / FOCAL_LENGTH)),
        "to_world": mi.ScalarTransform4f().look_at(pose.position, pose.position + forward, -down),
        "film": {"type": "hdrfilm", "width": width, "height": height, "rfilter": {"type": "box"}},
    }
    # The denoiser keeps the detail that it sees in the albedo and the normals.
    integrator = {"type": "aov", "aovs": "a:albedo,n:sh_normal", "light": {"type": "path", "max_depth": 6}}
    layers = mi.render(
        room.scene, sensor=mi.load_dict(sensor), integrator=mi.load_dict(integrator), spp=samples
    )
    light, albedo, normal = map(np.ascontiguousarray, np.split(np.array(layers), 3, axis=2))
    light = mitsuba_oidn.denoise(light, albedo.clip(0, 1), normal, hdr=True)
    return (255 * np.tanh(1.6 * light.clip(0)) ** (1 / 2.2)).round().astype(np.uint8)


def render_depth(room: Room, pose: Pose, shrink: int = 1) -> np.ndarray:
    """Millimetres along the optical axis, from one ray a pixel so that edges stay sharp."""
    shape = HEIGHT // shrink, WIDTH // shrink
    rows, columns = (np.indices(shape).reshape(2, -1) + 0.5) * shrink - 0.5
    rays = np.c_[(columns - CX) / FOCAL_LENGTH, (rows - CY) / FOCAL_LENGTH, np.ones(len(rows))]
    rays = rays @ (pose.room_from_upright @ pose.upright_from_camera).T
    origin = mi.Point3f(pose.position)
    metres = [room.scene.ray_intersect_preliminary(mi.Ray3f(origin, ray)).t for ray in rays.tolist()]
    return (1000 * np.nan_to_num(metres, posinf=0)).round().astype(np.uint16).reshape(shape)


def true_boxes(room: Room, pose: Pose) -> list[dict]:
    """The labelled pieces whose centres are in view, in the camera's upright frame."""
    boxes = []
    for piece, size in room.boxes:
        center = (np.add(piece.position, [0, 0, size[2] / 2]) - pose.position) @ pose.room_from_upright
        x, y, z = center @ pose.upright_from_camera
        if abs(x) * FOCAL_LENGTH < CX * z and abs(y) * FOCAL_LENGTH < CY * z:
            yaw = np.radians((piece.facing - pose.turn + 180) % 360 - 180)
            numbers = {"center": center, "size": size, "yaw": yaw}
            boxes.append({"label": piece.label} | {key: n.round(4).tolist() for key, n in numbers.items()})
    return boxes


def render_view(room: Room, pose: Pose, samples: int) -> tuple[np.ndarray, np.ndarray, dict, dict]:
    """The photo, the depth, and the contents of the camera file and the label file."""
    tilt = {"upright_from_camera": pose.upright_from_camera.round(9).tolist()}
    camera = {"width": WIDTH, "height": HEIGHT, "fx": FOCAL_LENGTH, "fy": FOCAL_LENGTH, "cx": CX, "cy": CY}
    camera |= {"depth_units_per_metre": 1000, **tilt}
    labels = {**tilt, "boxes": true_boxes(room, pose)}
    return render_color(room, pose, samples), render_depth(room, pose), camera, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--libraries", type=Path, default=Path("/usr/share/sweethome3d/furniture"))
    parser.add_argument("--samples", type=int, default=36, help="light paths a pixel")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    drjit.set_thread_count(arguments.threads)

    color, depth, camera, labels = render_view(
        build_room(arguments.libraries), EXAMPLE_POSE, arguments.samples
    )
    arguments.out.mkdir(parents=True, exist_ok=True)
    Image.fromarray(color).save(arguments.out / "color.jpg", quality=93)
    Image.fromarray(depth).save(arguments.out / "depth.png", optimize=True)
    for name, record in (("camera.json", camera), ("labels.json", labels)):
        # Each list of numbers stays on one line.
        text = re.sub(r"\[[-\d\s.,]+\]", lambda row: str(json.loads(row[0])), json.dumps(record, indent=1))
        (arguments.out / name).write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
