"""Finds and loads the meshes of ModelNet and ShapeNet. A mesh's path gives its label and split."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import trimesh
from trimesh.resolvers import FilePathResolver

from tf_records.errors import InputError
from tf_records.user_files import visible_entries

Axis = tuple[int, int, int]

_MODELNET_SPLITS = ("train", "test")
# Each version's mesh within a model's folder, and where the model faces. Y is up in both.
_SHAPENET_FRONTS: dict[str, Axis] = {
    "model.obj": (1, 0, 0),
    "models/model_normalized.obj": (0, 0, -1),
}
# Some of ModelNet's files have no line break before the counts.
_OFF_FACE_COUNT = re.compile(rb"OFF\s*\d+\s+(\d+)")
_OFF_HEADER_BYTES = 64


@dataclass(frozen=True, slots=True)
class MeshFile:
    """One object of a collection, which becomes one bag."""

    id: str
    """Its path within the collection, such as `bed/train/bed_0001`."""
    label: str
    path: Path
    model_folder: Path
    """The folder that its materials and textures lie in."""
    up: Axis
    """The direction of the object's top, in the file's coordinates."""
    front: Axis
    split: str = ""
    group: str = ""


def find_meshes(root: Path) -> list[MeshFile]:
    """Returns every mesh at any depth under the absolute path `root`, in order of path."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give --meshes an unpacked ModelNet or ShapeNet.")
    meshes = list(_meshes_under(root, root, visited=set()))
    if not meshes:
        raise InputError(
            f"{root} holds no meshes. Give --meshes an unpacked ModelNet (CLASS/train/NAME.off), "
            "ShapeNet v1 (SYNSET/MODEL/model.obj) or ShapeNet v2 "
            "(SYNSET/MODEL/models/model_normalized.obj)."
        )
    return meshes


def _meshes_under(folder: Path, root: Path, visited: set[Path]) -> Iterator[MeshFile]:
    """Yields the meshes in `folder` and below. `visited` stops a link from leading in circles."""
    resolved = folder.resolve()
    if resolved in visited:
        return
    visited.add(resolved)
    if model := _shapenet_model(folder, root):
        yield model
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _meshes_under(entry, root, visited)
        elif entry.suffix == ".off":
            yield _modelnet_model(entry, root)


def _shapenet_model(folder: Path, root: Path) -> MeshFile | None:
    """Returns the mesh of a folder SYNSET/MODEL, or None if `folder` is no ShapeNet model."""
    for name, front in _SHAPENET_FRONTS.items():
        if (folder / name).is_file():
            return MeshFile(
                id=folder.name if folder == root else folder.relative_to(root).as_posix(),
                label=folder.parent.name,
                path=folder / name,
                model_folder=folder,
                up=(0, 1, 0),
                front=front,
                # ShapeNet files some models under two synsets, and the copies must share a split.
                group=folder.name,
            )
    return None


def _modelnet_model(path: Path, root: Path) -> MeshFile:
    """Returns the mesh of a file CLASS/SPLIT/NAME.off, or CLASS/NAME.off."""
    folder = path.parent
    split = folder.name if folder.name in _MODELNET_SPLITS else ""
    return MeshFile(
        id=path.relative_to(root).with_suffix("").as_posix(),
        label=folder.parent.name if split else folder.name,
        path=path,
        model_folder=folder,
        up=(0, 0, 1),
        front=(0, -1, 0),
        split=split,
    )


class _ModelFolderResolver(FilePathResolver):
    """Finds textures as far up as ShapeNet v2's `../images`, but not outside the model's folder."""

    def __init__(self, mesh: MeshFile) -> None:
        super().__init__(str(mesh.model_folder))
        self._mesh_folder = mesh.path.parent.relative_to(mesh.model_folder)

    def get(self, name: str) -> bytes:
        """Reads a material or a texture, whose `name` is relative to the mesh's own folder."""
        return super().get(str(self._mesh_folder / name.strip()))


def load_upright(mesh: MeshFile) -> list[trimesh.Trimesh]:
    """Returns the object's parts, one a material, turned as the cameras expect: Y up, facing +Z.

    A damaged file raises an error of almost any type.
    """
    scene = trimesh.load_scene(mesh.path, resolver=_ModelFolderResolver(mesh), process=False)
    parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
    if sum(len(part.faces) for part in parts) < _faces_in_header(mesh.path):
        raise InputError("The file is cut short: it has fewer faces than its header says.")
    right = np.cross(mesh.up, mesh.front)
    rotation = np.eye(4)
    rotation[:3, :3] = np.array([right, mesh.up, mesh.front])
    return [part.apply_transform(rotation) for part in parts]


def _faces_in_header(path: Path) -> int:
    """Returns how many faces an OFF file says that it has, and 0 for any other format."""
    with path.open("rb") as file:
        header = _OFF_FACE_COUNT.match(file.read(_OFF_HEADER_BYTES))
    return int(header[1]) if header else 0
