"""The folder that `render` writes: its settings, pictures, manifest and unreadable meshes."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from tf_records import storage
from tf_records.errors import InputError
from tf_records.rendering.mesh_files import MeshFile
from tf_records.rendering.views import VIEWS, View


class RenderFolder:
    """The folder that --out names. A stopped `render` goes on from what it holds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "manifest.csv"
        self.unreadable = path / "unreadable.txt"
        self._settings = path / "render.json"

    def claim(self, settings: Mapping[str, object]) -> None:
        """Starts a new folder, or checks that this one was started with the same options."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a new or empty folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        names = storage.names_in(str(self.path))
        if not names:
            _write_text(self._settings, json.dumps(settings, indent=1) + "\n")
            return
        saved = self._saved_settings()
        if not saved.keys() >= settings.keys():
            raise InputError(
                f"{self.path} holds {names[0]!r} and was not made by `render`, so it is left "
                "alone. Give --out a new or empty folder."
            )
        for name, value in settings.items():
            if saved[name] != value:
                raise InputError(
                    f"{self.path} was rendered with --{name}={saved[name]}, not {value}. Give "
                    "that value to go on, or give --out a new folder."
                )

    def has_pictures(self, mesh: MeshFile) -> bool:
        """Whether every view of the mesh is there and whole, by its checksums and end mark."""
        try:
            for view in VIEWS:
                with Image.open(self.path / _picture_name(mesh, view)) as picture:
                    picture.verify()
        except (OSError, SyntaxError):  # Pillow calls a wrong checksum a syntax error.
            return False
        return True

    def write_pictures(self, mesh: MeshFile, pictures: Sequence[Image.Image]) -> None:
        """Saves the mesh's pictures, which are in the order of `VIEWS`."""
        for view, picture in zip(VIEWS, pictures, strict=True):
            path = self.path / _picture_name(mesh, view)
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)

    def write_manifest(self, meshes: Sequence[MeshFile]) -> None:
        """Writes manifest.csv, with a row for each picture, as `records` reads it."""
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        writer.writerow(["bag_id", "sub_bag", "path", "label", "split", "group"])
        for mesh in meshes:
            for view in VIEWS:
                path = _picture_name(mesh, view)
                writer.writerow([mesh.id, view.sub_bag, path, mesh.label, mesh.split, mesh.group])
        _write_text(self.manifest, table.getvalue())

    def write_unreadable(self, reasons: Mapping[MeshFile, str]) -> None:
        """Writes unreadable.txt, with a line for each mesh that could not be drawn."""
        lines = [f"{mesh.path}: {reason}\n" for mesh, reason in reasons.items()]
        _write_text(self.unreadable, "".join(lines))

    def _saved_settings(self) -> dict[str, object]:
        """Returns what render.json holds, or {} if it is missing or is not a JSON object."""
        try:
            return dict(json.loads(self._settings.read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return {}


def _write_text(path: Path, text: str) -> None:
    storage.write_bytes(str(path), text.encode(errors="backslashreplace"))


def _picture_name(mesh: MeshFile, view: View) -> str:
    return f"views/{mesh.id}/{view.sub_bag}_{view.name}.png"
