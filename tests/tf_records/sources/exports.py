"""Pieces of what labelling tools export."""

from tests.tf_records.photos.samples import encode, noise


def photo(orientation=None):
    return encode(noise(200, 100), "JPEG", orientation)


def element(name, box=(1, 1, 50, 50), difficult=0, tag="object", inner=""):
    corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    bndbox = "".join(f"<{key}>{value}</{key}>" for key, value in corners)
    return (
        f"<{tag}>{inner}<name>{name}</name><difficult>{difficult}</difficult>"
        f"<bndbox>{bndbox}</bndbox></{tag}>"
    )


def voc_xml(objects, size=(200, 100), file_name=""):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{file_name}</filename>{stated}{objects}</annotation>"


def left_out(source):
    return {(item.kind, item.name, item.reason) for item in source.left_out}
