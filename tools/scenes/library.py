"""Reads Sweet Home 3D furniture libraries: zip files of OBJ models with a catalogue of their true sizes."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image

from .mesh import Material, Mesh, area_normals, unit
from .textures import mipmap

Z_UP_FROM_Y_UP = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])  # the libraries' models face +z
CREASE_COSINE = 0.85  # a corner whose smooth normal is further than this from its face's lies on an edge


@dataclass(frozen=True, eq=False)
class LibraryModel:
    archive: ZipFile
    properties: dict[str, str]
    licence: str

    def read(self, without: str = "") -> Mesh:
        """The model at its true size, less the OBJ groups and materials that match the pattern `without`."""
        turn = np.array(self.properties.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float)
        size = np.array([self.properties[key] for key in ("depth", "width", "height")], float) / 100
        mesh, is_kept = _read_obj(self.archive, self.properties["model"].lstrip("/"), without)
        mesh = mesh.transformed(Z_UP_FROM_Y_UP @ turn.reshape(3, 3)).resized(size)
        arrays = (mesh.corners, mesh.normals, mesh.uvs, mesh.material_ids)
        return Mesh(*(array[is_kept] for array in arrays), mesh.materials)


def read_libraries(folder: Path) -> dict[str, LibraryModel]:
    """Every model of the .sh3f files under `folder`, by its id."""
    models = {}
    for path in sorted(folder.rglob("*.sh3f")):
        archive = ZipFile(path)
        text = archive.read("PluginFurnitureCatalog.properties").decode("unicode_escape").replace("\r", "")
        numbered = defaultdict(dict)
        for key, number, value in re.findall(r"^([A-Za-z]+)#?(\d*)=(.*)$", text, re.MULTILINE):
            numbered[number][key] = value.strip()
        licence = numbered.pop("")["license"]
        models |= {each["id"]: LibraryModel(archive, each, licence) for each in numbered.values()}
    return models


def _statements(archive: ZipFile, path: str) -> list[list[str]]:
    """A keyword and the rest of the line, for each line."""
    lines = archive.read(path).decode("latin-1").splitlines()
    return [pair for line in lines if len(pair := line.strip().split(None, 1)) == 2]


def _read_mtl(archive: ZipFile, path: str) -> dict[str, Material]:
    fields: dict[str, dict] = {}
    for keyword, rest in _statements(archive, path):
        if keyword == "newmtl":
            current = fields[rest] = {}
        elif keyword == "Kd" and "texture" not in current:
            current["color"] = np.array(rest.split(), float).clip(0, 1)
        elif keyword == "Ks":
            current["gloss"] = 0.5 * min(float(rest.split()[0]), 1)
        elif keyword == "map_Kd":
            image = posixpath.join(posixpath.dirname(path), rest)
            with suppress(KeyError), archive.open(image) as file:  # some name images that were never shipped
                current |= {"texture": mipmap(np.array(Image.open(file).convert("RGB"))), "color": (1, 1, 1)}
    return {name: Material(**each) for name, each in fields.items()}


def _read_obj(archive: ZipFile, path: str, without: str) -> tuple[Mesh, np.ndarray]:
    """The whole mesh, and which of its triangles are in no group or material that matches `without`."""
    vectors = {"v": ["0 0 0"], "vt": ["0 0"], "vn": ["0 0 0"]}  # OBJ counts from 1, so 0 means none
    materials, group, material = {}, "", ""
    references, used, groups = [], [], []
    for keyword, rest in _statements(archive, path):
        if keyword in vectors:
            vectors[keyword].append(rest)
        elif keyword == "f":
            first, *others = rest.split()
            for second, third in pairwise(others):
                references += first, second, third
                used.append(material)
                groups.append(group)
        elif keyword in ("g", "o"):
            group = rest
        elif keyword == "usemtl":
            material = rest
        elif keyword == "mtllib":
            materials |= _read_mtl(archive, posixpath.join(posixpath.dirname(path), rest))

    parsed = {each: [int(part or 0) for part in f"{each}//".split("/")[:3]] for each in set(references)}
    indices = np.array([parsed[each] for each in references]).reshape(-1, 3, 3)
    corners, uvs, normals = (
        np.loadtxt(lines, np.float32, usecols=range(2 if key == "vt" else 3), ndmin=2)[indices[..., column]]
        for column, (key, lines) in enumerate(vectors.items())
    )
    normals = np.where(indices[..., 2:] > 0, normals, _smooth_normals(corners, indices[..., 0]))
    names, material_ids = np.unique(used, return_inverse=True)
    in_order = [materials.get(name, Material((0.8, 0.8, 0.8))) for name in names]
    dropped = [name for name in {*groups, *used} if without and re.search(without, name)]
    is_kept = ~np.isin(groups, dropped) & ~np.isin(used, dropped)
    return Mesh(corners, normals, uvs, material_ids, in_order), is_kept


def _smooth_normals(corners: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    faces = area_normals(corners)[:, None]
    sums = np.zeros((vertices.max() + 1, 3), np.float32)
    np.add.at(sums, vertices, faces)
    smooth, flat = unit(sums)[vertices], unit(faces)
    return np.where((smooth * flat).sum(-1, keepdims=True) > CREASE_COSINE, smooth, flat)
