"""Finds VOC's XML files and their photos, wherever a labelling tool puts them.

A devkit is VOC's standard layout: a folder with JPEGImages, Annotations and ImageSets in it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

from tf_records import limits
from tf_records.errors import InputError, listing
from tf_records.sources.folders.folder_names import is_container, split_of_folders
from tf_records.sources.folders.tree import (
    FolderTree,
    TreePath,
    is_named_as_photo,
    may_be_photo,
    stem,
    suffix,
)
from tf_records.tables.cells import compose_accents
from tf_records.user_files import read_xml, reading

_PHOTO_FOLDER = "jpegimages"
_DEEPEST_DEVKIT = 3
_XML_FILES_SAMPLED = 20
_BYTES_SAMPLED = 1024


@dataclass(frozen=True)
class VocFiles:
    """The photos and XML files of one VOC data set."""

    name: str
    photos: list[TreePath]
    xml_by_photo: dict[TreePath, TreePath]
    """The XML file of each photo that has one."""
    orphans: list[TreePath]
    """The XML files that belong to no photo."""
    is_devkit: bool
    """Whether the photos are in JPEGImages, which only VOC has."""


def image_key(path: TreePath) -> str:
    """Returns the key that a photo, its XML file and its line in a list share.

    It is the path without extensions, and without the folders that only name a kind of file. So
    JPEGImages/day1/a.jpg and Annotations/day1/a.jpg.xml both give `day1/a`.
    """
    name = stem(path) if suffix(path) == ".xml" else path[-1]
    if is_named_as_photo((name,)):
        name = stem((name,))
    folders = [folder for folder in path[:-1] if not is_container(folder)]
    return compose_accents("/".join((*folders, name)))


def image_id(key: str) -> str:
    """Returns what VOC calls an image: its key without the folders."""
    return key.rpartition("/")[2]


def find_voc_files(tree: FolderTree) -> VocFiles | None:
    """Returns the files of the tree's devkit, or else of the whole tree if it has VOC's XML."""
    devkits = _find_devkits(tree)
    name = tree.name
    if devkits:
        depth = len(devkits[0])
        files = [file for file in tree.files if file[:depth] in devkits]
        xml_files = [file for file in files if suffix(file) == ".xml"]
        photos = [
            file for file in files if file[depth].casefold() == _PHOTO_FOLDER and may_be_photo(file)
        ]
        if len(devkits) == 1 and depth > 0:
            name = devkits[0][-1]
    else:
        xml_files = [file for file in tree.files if suffix(file) == ".xml"]
        if not any(_is_voc_xml(Path(tree.path(file))) for file in xml_files[:_XML_FILES_SAMPLED]):
            return None
        photos = tree.photos

    xml_by_photo = _pair_photos_with_xml(tree, photos, xml_files)
    paired_xml = set(xml_by_photo.values())
    orphans = [file for file in xml_files if file not in paired_xml]
    return VocFiles(name, photos, xml_by_photo, orphans, is_devkit=bool(devkits))


def _find_devkits(tree: FolderTree) -> list[TreePath]:
    """Returns the outermost folders that hold a JPEGImages, or [] if none is near the root.

    Refuses several, unless each is a split's, as in train/JPEGImages and test/JPEGImages.
    """
    parents = [folder[:-1] for folder in tree.folders if folder[-1].casefold() == _PHOTO_FOLDER]
    depth = min(map(len, parents), default=0)
    if depth > _DEEPEST_DEVKIT:
        return []
    devkits = [folder for folder in parents if len(folder) == depth]
    if len(devkits) > 1 and not all(map(split_of_folders, devkits)):
        raise InputError(
            f"{tree.root} holds several VOC sets: {listing(folder[-1] for folder in devkits)}. "
            f"Give one of them, such as {tree.path(devkits[0])}."
        )
    return devkits


def _is_voc_xml(path: Path) -> bool:
    """Whether an XML file has VOC's <annotation> near its start."""
    with reading(path, limits.MAX_JSON_BYTES), path.open("rb") as file:
        start = file.read(_BYTES_SAMPLED).replace(b"\0", b"")  # so that UTF-16 shows its letters
    return re.search(rb"<annotation[\s>]", start) is not None


def _pair_photos_with_xml(
    tree: FolderTree, photos: list[TreePath], xml_files: list[TreePath]
) -> dict[TreePath, TreePath]:
    """Returns the XML file of each photo that has one.

    There are three rounds, each for the files that are still unpaired: by folder and name; by split
    and name; and by split and the <filename> inside the XML file. A round pairs only files whose
    key no other of their kind has.
    """
    xml_by_photo: dict[TreePath, TreePath] = {}
    for key_of in (image_key, _split_and_name, partial(_split_and_photo_name, tree)):
        paired_xml = set(xml_by_photo.values())
        free_photos = _by_unique_key([file for file in photos if file not in xml_by_photo], key_of)
        free_xml = _by_unique_key([file for file in xml_files if file not in paired_xml], key_of)
        for key, xml in free_xml.items():
            if key in free_photos:
                xml_by_photo[free_photos[key]] = xml
    if len(xml_by_photo) == len(xml_files):
        return xml_by_photo

    # The rounds skip files that share a key, such as a.jpg and a.png, or two copies of a.xml. Pair
    # one of each, so that the annotation is not lost.
    paired_keys = {image_key(file) for file in (*xml_by_photo, *xml_by_photo.values())}
    last_photo_by_key = {image_key(photo): photo for photo in photos}
    for xml in xml_files:
        key = image_key(xml)
        if key not in paired_keys and key in last_photo_by_key:
            xml_by_photo.setdefault(last_photo_by_key[key], xml)
    return xml_by_photo


def _split_and_name(file: TreePath) -> Hashable:
    """Returns a key of the file's split and its name without extensions."""
    return split_of_folders(file[:-1]), image_key(file[-1:])


def _split_and_photo_name(tree: FolderTree, file: TreePath) -> Hashable:
    """Returns a key of the file's split and a photo's file name.

    For a photo that is its own name, and for a VOC XML file, the name in its <filename>.
    """
    name = file[-1]
    if suffix(file) == ".xml":
        path = Path(tree.path(file))
        if _is_voc_xml(path):
            name = PureWindowsPath(read_xml(path).findtext("filename", "").strip()).name
    return split_of_folders(file[:-1]), compose_accents(name)


def _by_unique_key(
    files: Iterable[TreePath], key_of: Callable[[TreePath], Hashable]
) -> dict[Hashable, TreePath]:
    """Returns the files that share their key with no other, by that key."""
    files_by_key = defaultdict(list)
    for file in files:
        files_by_key[key_of(file)].append(file)
    return {key: group[0] for key, group in files_by_key.items() if len(group) == 1}
