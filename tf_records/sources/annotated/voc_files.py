"""Finds VOC's XML files and their photos, wherever a labelling tool puts them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from tf_records import limits
from tf_records.errors import InputError, listing
from tf_records.sources.folders.folder_names import is_container, split_of_folders
from tf_records.sources.folders.tree import (
    FolderTree,
    Parts,
    is_named_as_photo,
    may_be_photo,
    stem,
    suffix,
)
from tf_records.user_files import read_xml, reading

_PHOTO_FOLDER = "jpegimages"
_FILES_SNIFFED = 20


@dataclass(frozen=True)
class VocFiles:
    name: str
    photos: list[Parts]
    annotations: dict[Parts, Parts]
    """The XML file of each photo that has one."""
    orphans: list[Parts]
    """The XML files of no photo."""
    is_devkit: bool
    """Whether the photos are in JPEGImages, which only VOC has."""


def image_key(parts: Parts) -> str:
    """The same for a photo, its XML file and its line in a list: `train/a`, `a`."""
    name = parts[-1]
    if suffix(parts) == ".xml":
        name = stem(parts)
    if is_named_as_photo((name,)):
        name = stem((name,))
    folders = (folder for folder in parts[:-1] if not is_container(folder))
    return unicodedata.normalize("NFC", "/".join((*folders, name)))


def find_voc_files(tree: FolderTree) -> VocFiles | None:
    devkits = [f[:-1] for f in tree.folders if f[-1].casefold() == _PHOTO_FOLDER and len(f) < 5]
    devkits = [folder for folder in devkits if len(folder) == min(map(len, devkits))]
    if len(devkits) > 1 and not all(map(split_of_folders, devkits)):
        raise InputError(
            f"{tree.root} holds several VOC sets: {listing(folder[-1] for folder in devkits)}. "
            f"Give one of them, such as {tree.path(devkits[0])}."
        )
    files = tree.files
    if devkits:
        depth = len(devkits[0])
        files = [parts for parts in files if parts[:depth] in devkits]
        photos = [
            parts
            for parts in files
            if parts[depth].casefold() == _PHOTO_FOLDER and may_be_photo(parts)
        ]
    xml_files = [parts for parts in files if suffix(parts) == ".xml"]
    if not devkits:
        if not any(_is_voc(Path(tree.path(parts))) for parts in xml_files[:_FILES_SNIFFED]):
            return None
        photos = list(filter(is_named_as_photo, files))
    annotations = _pair(tree, photos, xml_files)
    paired = set(annotations.values())
    name = devkits[0][-1] if len(devkits) == 1 and devkits[0] else tree.name
    orphans = [parts for parts in xml_files if parts not in paired]
    return VocFiles(name, photos, annotations, orphans, is_devkit=bool(devkits))


def _is_voc(path: Path) -> bool:
    with reading(path, limits.MAX_JSON_BYTES), path.open("rb") as file:
        start = file.read(1024).replace(b"\0", b"")  # so that UTF-16 shows its letters too
    return re.search(rb"<annotation[\s>]", start) is not None


def _pair(tree: FolderTree, photos: list[Parts], xml_files: list[Parts]) -> dict[Parts, Parts]:
    """By place and name; then by name alone; then by the <filename> inside the XML file."""

    def by_name(parts: Parts) -> Hashable:
        return split_of_folders(parts[:-1]), image_key(parts[-1:])

    def by_file_name(parts: Parts) -> Hashable:
        name = parts[-1]
        if suffix(parts) == ".xml" and _is_voc(path := Path(tree.path(parts))):
            name = PureWindowsPath(read_xml(path).findtext("filename", "").strip()).name
        return split_of_folders(parts[:-1]), unicodedata.normalize("NFC", name)

    pairs: dict[Parts, Parts] = {}
    for key in (image_key, by_name, by_file_name):
        paired = set(pairs.values())
        free_photos = _alone(key, (parts for parts in photos if parts not in pairs))
        free_xml = _alone(key, (parts for parts in xml_files if parts not in paired))
        pairs |= {free_photos[name]: xml for name, xml in free_xml.items() if name in free_photos}
    if len(pairs) == len(xml_files):
        return pairs
    # Of a.jpg and a.png, or of two copies of a.xml, one is still read.
    taken = {image_key(parts) for pair in pairs.items() for parts in pair}
    last_photos = {image_key(parts): parts for parts in photos}
    for xml in xml_files:
        if (name := image_key(xml)) not in taken and name in last_photos:
            pairs.setdefault(last_photos[name], xml)
    return pairs


def _alone(key: Callable[[Parts], Hashable], files: Iterable[Parts]) -> dict[Hashable, Parts]:
    """The files that share their key with no other."""
    groups = defaultdict(list)
    for parts in files:
        groups[key(parts)].append(parts)
    return {name: group[0] for name, group in groups.items() if len(group) == 1}
