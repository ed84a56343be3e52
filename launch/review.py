"""Serves a memory's queue of cases to reviewers."""

from nested_mil_tf.api.commands import review
from nested_mil_tf.serving.options import ReviewOptions

from .binary import Binary

binary = Binary("review", __doc__)
binary.define_all(ReviewOptions)
FLAGS = binary.flags


def main() -> None:
    review(binary.collect(ReviewOptions))


if __name__ == "__main__":
    binary.run(main)
