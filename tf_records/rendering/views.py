"""Draws an object from the six viewpoints of the nested paper's ShapeNet experiment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from tf_records.errors import InputError
from tf_records.rendering.rasteriser import BACKGROUND, visible_faces


@dataclass(frozen=True)
class View:
    """A camera, which takes one photo. Objects stand with Y up and their front towards +Z.

    What the rest of the code calls a view is its `sub_bag`, which two cameras share.
    """

    sub_bag: str
    name: str
    azimuth: float
    """Degrees round the up axis, from the front towards +X."""
    elevation: float
    """Degrees above the horizon."""


# The angled views all move towards a side, and so never nearer to another sub-bag's viewpoint.
VIEWS = (
    View("top", "straight", azimuth=90, elevation=90),
    View("top", "angled", azimuth=90, elevation=60),
    View("front", "straight", azimuth=0, elevation=0),
    View("front", "angled", azimuth=30, elevation=0),
    View("back", "straight", azimuth=180, elevation=0),
    View("back", "angled", azimuth=210, elevation=0),
)

# Above the camera's left shoulder: a light at the camera would flatten the straight views.
_LIGHT = trimesh.unitize([-0.35, 0.5, 0.8])
_AMBIENT = 0.45
# Farther is darker, or a tub's floor would look just like its rim.
_FOG = 0.4
_SUPERSAMPLING = 2
_UNPAINTED = (190, 190, 190)
_WHITE = 255


def render_views(
    parts: Sequence[trimesh.Trimesh], side: int, views: Sequence[View] = VIEWS
) -> list[Image.Image]:
    """Returns one orthographic RGB picture a view, on white, with the whole object in the frame.

    Args:
        parts: the object's meshes, each with its own colours or material, such as those of
            `trimesh.load_scene(path).dump()`. Their position and scale make no difference.
        side: the pictures' width and height.
        views: where to look from.
    """
    triangles = np.concatenate([np.empty((0, 3, 3)), *(part.triangles for part in parts)])
    is_drawable = (
        triangles.size > 0 and np.isfinite(triangles).all() and np.ptp(triangles, (0, 1)).any()
    )
    if not is_drawable:
        raise InputError("The mesh has no faces to draw, or a coordinate that is not finite.")
    centre = (triangles.min(axis=(0, 1)) + triangles.max(axis=(0, 1))) / 2
    radius = np.linalg.norm(triangles - centre, axis=2).max()
    normals = trimesh.unitize(trimesh.triangles.cross((triangles - centre) / radius))
    samples = side * _SUPERSAMPLING

    def draw(view: View) -> Image.Image:
        camera = Rotation.from_euler("xy", [-view.elevation, view.azimuth], degrees=True)
        camera_axes = camera.as_matrix()  # Its columns point right, up and out of the picture.
        # To columns, rows and depths, with the bounding sphere touching the frame.
        projection = camera_axes * [samples, -samples, -1] / (2 * radius)
        middle = np.array([samples - 1, samples - 1, 1]) / 2
        projected = (triangles - centre) @ projection + middle
        face_of_pixel = visible_faces(projected, samples)

        rows, columns = np.nonzero(face_of_pixel != BACKGROUND)
        faces = face_of_pixel[rows, columns]
        depths = _depths(projected, faces, rows, columns)
        projected_points = np.column_stack([columns, rows, depths])
        points = (projected_points - middle) @ np.linalg.inv(projection) + centre
        brightness = _brightness((normals @ camera_axes)[faces], depths)
        pixels = np.full((samples, samples, 3), _WHITE, np.uint8)
        pixels[rows, columns] = _object_colours(parts, faces, points) * brightness[:, np.newaxis]
        return Image.fromarray(pixels).reduce(_SUPERSAMPLING)

    return [draw(view) for view in views]


def _depths(
    projected: np.ndarray, faces: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Returns the depth [pixels] of the surface at each pixel, from the plane of its triangle.

    `projected` is all the triangles [faces, 3, 3], and `faces` [pixels] the one that each shows.
    """
    normals = trimesh.triangles.cross(projected)[faces]
    corners = projected[faces, 0]
    rise = normals[:, 0] * (columns - corners[:, 0]) + normals[:, 1] * (rows - corners[:, 1])
    return corners[:, 2] - rise / normals[:, 2]


def _brightness(normals: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Returns each pixel's light, up to 1, from its face's normal [pixels, 3] in camera axes.

    Collections list a face's corners in either order, so its normal may point inwards. The side
    that the camera sees is therefore the one that is lit.
    """
    towards_light = np.sign(normals[:, 2]) * (normals @ _LIGHT)
    lit = _AMBIENT + (1 - _AMBIENT) * np.clip(towards_light, 0, 1)
    return np.minimum(lit * (1 + _FOG * (0.5 - depths)), 1)


def _object_colours(
    parts: Sequence[trimesh.Trimesh], faces: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Returns the RGB [points, 3] of points on `faces`, which are numbered through all parts."""
    first_faces = np.cumsum([0, *(len(part.faces) for part in parts)])
    part_of_point = np.searchsorted(first_faces, faces, side="right") - 1
    colours = np.empty_like(points)
    for part in np.unique(part_of_point):
        on_part = part_of_point == part
        faces_in_part = faces[on_part] - first_faces[part]
        colours[on_part] = _part_colours(parts[part], faces_in_part, points[on_part])[..., :3]
    return colours


def _part_colours(mesh: trimesh.Trimesh, faces: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns the colours, from 0 to 255, of `points` [points, 3], which lie on `faces` [points].

    They come from the mesh's texture, material or face colours. The result is [points, channels],
    or [channels] for a mesh of one colour, and may have an alpha channel.
    """
    visual = mesh.visual
    if not isinstance(visual, TextureVisuals):
        if visual is not None and visual.defined:
            return visual.face_colors[faces]
        return np.array(_UNPAINTED)
    material = visual.material
    if isinstance(material, PBRMaterial):
        material = material.to_simple()
    if visual.uv is None or material.image is None:
        return material.main_color
    weights = trimesh.triangles.points_to_barycentric(mesh.triangles[faces], points, "cross")
    uv = np.einsum("pc,pcd->pd", np.nan_to_num(weights), visual.uv[mesh.faces[faces]])
    return trimesh.visual.uv_to_color(uv, material.image)
