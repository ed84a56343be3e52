"""Pieces of what labelling tools export, and ways to look at a source that was read."""

from tests.tf_records.photos.samples import encode, noise


def photo(orientation=None):
    """Returns a JPEG of 200 x 100 pixels, with this EXIF orientation."""
    return encode(noise(200, 100), "JPEG", orientation)


def element(name, box=(1, 1, 50, 50), difficult=0, tag="object", inner=""):
    """Returns the XML of one VOC object."""
    corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    bndbox = "".join(f"<{key}>{value}</{key}>" for key, value in corners)
    return (
        f"<{tag}>{inner}<name>{name}</name><difficult>{difficult}</difficult>"
        f"<bndbox>{bndbox}</bndbox></{tag}>"
    )


def voc_xml(objects, size=(200, 100), file_name=""):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{file_name}</filename>{stated}{objects}</annotation>"


def labels(bag):
    """Returns the labels of a case's only target; None if they are unknown."""
    [value] = bag.targets
    return value


def method_task_and_classes(source):
    target = source.schema.target
    return source.schema.method, target.task, target.declared_classes


def left_out(source):
    return {(item.kind, item.name, item.reason) for item in source.left_out}
