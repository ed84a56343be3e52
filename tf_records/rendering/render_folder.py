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
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "manifest.csv"
        self.unreadable = path / "unreadable.txt"
        self._settings = path / "render.json"

    def claim(self, settings: Mapping[str, object]) -> None:
        """Starts a new folder, or checks that this one was started with the same flag values."""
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
        """Goes by each PNG's checksums and end mark, so a half-written one does not count."""
        try:
            for view in VIEWS:
                with Image.open(self.path / _picture_name(mesh, view)) as picture:
                    picture.verify()
        except (OSError, SyntaxError):  # Pillow calls a wrong checksum a syntax error.
            return False
        return True

    def write_pictures(self, mesh: MeshFile, pictures: Sequence[Image.Image]) -> None:
        for view, picture in zip(VIEWS, pictures, strict=True):
            path = self.path / _picture_name(mesh, view)
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)

    def write_manifest(self, meshes: Sequence[MeshFile]) -> None:
        table = io.StringIO()
        rows = csv.writer(table, lineterminator="\n")
        rows.writerow(["bag_id", "sub_bag", "path", "label", "split", "group"])
        rows.writerows(
            [mesh.id, view.sub_bag, _picture_name(mesh, view), mesh.label, mesh.split, mesh.group]
            for mesh in meshes
            for view in VIEWS
        )
        _write_text(self.manifest, table.getvalue())

    def write_unreadable(self, reasons: Mapping[MeshFile, str]) -> None:
        lines = [f"{mesh.path}: {reason}\n" for mesh, reason in reasons.items()]
        _write_text(self.unreadable, "".join(lines))

    def _saved_settings(self) -> dict[str, object]:
        try:
            return dict(json.loads(self._settings.read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return {}


def _write_text(path: Path, text: str) -> None:
    storage.write_bytes(str(path), text.encode(errors="backslashreplace"))


def _picture_name(mesh: MeshFile, view: View) -> str:
    return f"views/{mesh.id}/{view.sub_bag}_{view.name}.png"
