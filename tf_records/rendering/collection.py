"""The `render` command: draws the nested paper's six views of every mesh in a folder."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import joblib

from tf_records.errors import InputError, listing
from tf_records.photos.workers import worker_pool
from tf_records.progress import progress
from tf_records.rendering.mesh_files import MeshFile, find_meshes, load_upright
from tf_records.rendering.render_folder import RenderFolder
from tf_records.rendering.views import render_views

_SMALLEST_SIDE = 16
_LARGEST_SIDE = 2048


@dataclass(frozen=True)
class Rendered:
    """The path of the manifest that `render` wrote, and what to tell the user."""

    manifest: str
    notes: Sequence[str]
    warnings: Sequence[str]


def render_collection(meshes: str, out: str, image_size: int, min_class_share: float) -> Rendered:
    """Draws the meshes whose pictures `out` lacks, then writes the manifest of them all.

    Args:
        meshes: the folder of an unpacked ModelNet or ShapeNet.
        out: a new folder, or one that an earlier call with the same settings left.
        image_size: the pictures' width and height.
        min_class_share: classes with a smaller share of the meshes are left out.
    """
    _check_options(meshes, out, image_size, min_class_share)
    root = Path(os.path.abspath(meshes))
    found = find_meshes(root)
    rare_classes = _rare_classes(found, min_class_share)
    wanted = [mesh for mesh in found if mesh.label not in rare_classes]
    folder = RenderFolder(Path(out))
    folder.claim({"meshes": str(root.resolve()), "image_size": image_size})

    checked = progress(wanted, "Checking", len(wanted), "meshes")
    missing = [mesh for mesh in checked if not folder.has_pictures(mesh)]
    unreadable = _draw_all(missing, folder, image_size)
    folder.write_unreadable(unreadable)
    drawn = [mesh for mesh in wanted if mesh not in unreadable]
    if not drawn:
        raise InputError(
            f"No mesh in {meshes} could be read. {folder.unreadable} gives each one's reason. "
            "Unpack the collection again, then run the same command."
        )
    folder.write_manifest(drawn)

    notes = [
        f"Wrote {folder.manifest}. Meshes: {len(drawn):,}, of which "
        f"{len(wanted) - len(missing):,} were there already. "
        f"Classes: {len({mesh.label for mesh in drawn}):,}."
    ]
    if rare_classes:
        notes.append(
            f"Left out, with under {min_class_share:.2%} of the meshes: {listing(rare_classes)}."
        )
    problems = []
    if unreadable:
        problems.append(
            f"Meshes that could not be read: {len(unreadable):,}. {folder.unreadable} says why."
        )
    return Rendered(str(folder.manifest), notes, problems)


def _check_options(meshes: str, out: str, image_size: int, min_class_share: float) -> None:
    """Raises InputError for a remote path, or a number out of its range."""
    for option, path in (("meshes", meshes), ("out", out)):
        if "://" in path:
            raise InputError(f"--{option}={path} is not local. Give a local or mounted folder.")
    if not _SMALLEST_SIDE <= image_size <= _LARGEST_SIDE:
        raise InputError(
            f"--image_size={image_size} is out of range. Give {_SMALLEST_SIDE} to "
            f"{_LARGEST_SIDE} pixels."
        )
    if not 0 <= min_class_share < 1:
        raise InputError(
            f"--min_class_share={min_class_share} is not a share under 1. For 1%, give 0.01."
        )


def _rare_classes(meshes: Sequence[MeshFile], min_share: float) -> list[str]:
    """Returns the classes with under `min_share` of the meshes, and raises if that is all."""
    counts = Counter(mesh.label for mesh in meshes)
    shares = {label: count / len(meshes) for label, count in counts.items()}
    if max(shares.values()) < min_share:
        raise InputError(
            f"--min_class_share={min_share} leaves no class: the largest has "
            f"{max(shares.values()):.1%} of the meshes. Give a smaller share."
        )
    return [label for label, share in shares.items() if share < min_share]


def _draw_all(
    meshes: Sequence[MeshFile], folder: RenderFolder, side: int
) -> Mapping[MeshFile, str]:
    """Draws the meshes in local processes, and returns those that failed, with their reasons."""
    parallel = worker_pool(n_jobs=-1 if len(meshes) > 1 else 1, return_as="generator")
    reasons = parallel(joblib.delayed(_draw)(mesh, folder, side) for mesh in meshes)
    reasons = progress(reasons, "Rendering", len(meshes), "meshes")
    return {mesh: reason for mesh, reason in zip(meshes, reasons, strict=True) if reason}


def _draw(mesh: MeshFile, folder: RenderFolder, side: int) -> str | None:
    """Writes the mesh's pictures, or returns why it can't be drawn."""
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of degenerate faces.
            pictures = render_views(load_upright(mesh), side)
    except InputError as error:
        return str(error)
    except Exception as error:  # Mesh readers report damage with almost any type of exception.
        return f"The file can't be read as a mesh ({error!r})."
    folder.write_pictures(mesh, pictures)
    return None
