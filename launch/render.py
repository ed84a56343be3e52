"""Draws ModelNet or ShapeNet meshes from the paper's six viewpoints, with a manifest."""

import nested_mil_tf
from nested_mil_tf.api.commands import RENDERED_SIZE

from .binary import Binary

binary = Binary("render", __doc__)
binary.require("meshes", "An unpacked ModelNet, ShapeNet v1 or ShapeNet v2 folder.")
binary.require("out", "The folder for manifest.csv and the views. A stopped run goes on there.")
binary.define("image_size", int, RENDERED_SIZE, "The pictures' width and height.")
binary.define(
    "min_class_share",
    float,
    0.0,
    "Leave out classes with less than this share of the meshes. The paper has 0.01.",
)
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.render(
        FLAGS.meshes,
        FLAGS.out,
        image_size=FLAGS.image_size,
        min_class_share=FLAGS.min_class_share,
    )


if __name__ == "__main__":
    binary.run(main)
