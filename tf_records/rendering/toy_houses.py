"""Toy houses whose kind can be told only by seeing both the front and the back."""

import colorsys
from typing import cast

import numpy as np
import trimesh
from trimesh.transformations import rotation_matrix

Colour = tuple[int, int, int]

ENTRANCES = ("door", "garage")
WINDOWS = ("porthole", "window")

_RED = (215, 50, 45)
_BLUE = (45, 100, 215)
_GREEN = (30, 165, 95)
_YELLOW = (255, 205, 40)
_CHIMNEY = (190, 170, 155)
_TRIM = (250, 250, 245)
_ROOFS = ((150, 95, 75), (95, 105, 120), (120, 100, 125), (85, 85, 90), (165, 135, 100))
_PANEL_DEPTH = 0.02
# The roof and the side walls jut out, to hide the entrance and the window from the top views.
_EAVES = 0.08
_MAX_YAW_DEGREES = 4
_UP = (0, 1, 0)


def toy_house(entrance: str, window: str, random: np.random.Generator) -> trimesh.Trimesh:
    """Returns a house with `entrance` in front and `window` behind. All else is left to chance.

    It stands on Y = 0 and faces +Z, and is about 1 wide.
    """
    width, height, depth = random.uniform([1.0, 0.8, 0.7], [1.3, 1.0, 1.0])
    body = _walls_and_roof(width, height, depth, random)
    yaw = np.radians(random.uniform(-_MAX_YAW_DEGREES, _MAX_YAW_DEGREES))
    front = _door(random) if entrance == "door" else _garage(random)
    back = _porthole(random) if window == "porthole" else _window(random)
    front.apply_translation([random.uniform(-0.1, 0.1), 0, depth / 2])
    back.apply_translation([random.uniform(-0.1, 0.1), height * 0.55, depth / 2])
    back.apply_transform(rotation_matrix(np.pi, _UP))
    return _joined(body, front, back).apply_transform(rotation_matrix(yaw, _UP))


def _walls_and_roof(
    width: float, height: float, depth: float, random: np.random.Generator
) -> trimesh.Trimesh:
    """Returns the house without its entrance and window: pastel walls, a roof and a chimney."""
    pastel = colorsys.hsv_to_rgb(random.random(), random.uniform(0.08, 0.25), 0.95)
    red, green, blue = (round(255 * level) for level in pastel)
    walls = _box((width, height, depth), (0, height / 2, 0), (red, green, blue))
    sides = [
        _box((0.04, height, depth + 2 * _EAVES), (x, height / 2, 0), (red, green, blue))
        for x in (-width / 2, width / 2)
    ]

    half_span = width / 2 + _EAVES
    rise = random.uniform(0.25, 0.45)
    gable = [[-half_span, height], [half_span, height], [0, height + rise]]
    roof = trimesh.creation.extrude_triangulation(gable, [[0, 1, 2]], depth + 2 * _EAVES)
    roof.apply_translation([0, 0, -depth / 2 - _EAVES])
    roof = _painted(roof, _ROOFS[random.integers(len(_ROOFS))])

    chimney_x = random.choice([-0.3, 0.3])
    chimney_z = random.uniform(-0.2, 0.2)
    chimney = _box((0.14, rise, 0.14), (chimney_x, height + rise / 2, chimney_z), _CHIMNEY)
    return _joined(walls, *sides, roof, chimney)


def _door(random: np.random.Generator) -> trimesh.Trimesh:
    """Returns a red door in a frame, with a handle."""
    width, height = random.uniform([0.36, 0.6], [0.46, 0.7])
    return _joined(
        _panel(width + 0.08, height + 0.04, (0, height / 2 + 0.02), _TRIM, layer=1),
        _panel(width, height, (0, height / 2), _RED, layer=2),
        _panel(0.06, 0.06, (width * 0.3, height * 0.45), _TRIM, layer=3),
    )


def _garage(random: np.random.Generator) -> trimesh.Trimesh:
    """Returns a garage door of four blue slats in a frame."""
    width, height = random.uniform([0.62, 0.5], [0.72, 0.62])
    slats = [
        _panel(width, height * 0.2, (0, height * level), _BLUE, layer=2)
        for level in (0.1, 0.36, 0.62, 0.88)
    ]
    frame = _panel(width + 0.08, height + 0.04, (0, height / 2 + 0.02), _TRIM, layer=1)
    return _joined(frame, *slats)


def _porthole(random: np.random.Generator) -> trimesh.Trimesh:
    """Returns a round green window in a frame."""
    radius = random.uniform(0.24, 0.3)
    return _joined(_disc(radius + 0.05, _TRIM, layer=1), _disc(radius, _GREEN, layer=2))


def _window(random: np.random.Generator) -> trimesh.Trimesh:
    """Returns a yellow window in a frame, with crossed glazing bars."""
    width, height = random.uniform([0.56, 0.44], [0.7, 0.54])
    return _joined(
        _panel(width + 0.08, height + 0.08, (0, 0), _TRIM, layer=1),
        _panel(width, height, (0, 0), _YELLOW, layer=2),
        _panel(0.04, height, (0, 0), _TRIM, layer=3),
        _panel(width, 0.04, (0, 0), _TRIM, layer=3),
    )


def _panel(
    width: float, height: float, centre: tuple[float, float], colour: Colour, layer: int
) -> trimesh.Trimesh:
    """Returns a plate on the wall at Z = 0. A higher layer covers a lower one."""
    return _box((width, height, layer * _PANEL_DEPTH), (*centre, 0), colour)


def _disc(radius: float, colour: Colour, layer: int) -> trimesh.Trimesh:
    return _painted(trimesh.creation.cylinder(radius, layer * _PANEL_DEPTH, sections=20), colour)


def _box(size: tuple[float, ...], centre: tuple[float, ...], colour: Colour) -> trimesh.Trimesh:
    return _painted(trimesh.creation.box(size).apply_translation(centre), colour)


def _painted(mesh: trimesh.Trimesh, colour: Colour) -> trimesh.Trimesh:
    mesh.visual = trimesh.visual.ColorVisuals(mesh, face_colors=colour)
    return mesh


def _joined(*meshes: trimesh.Trimesh) -> trimesh.Trimesh:
    return cast(trimesh.Trimesh, trimesh.util.concatenate(meshes))
