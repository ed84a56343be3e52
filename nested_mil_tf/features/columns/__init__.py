"""Table cells as features, by core TensorFlow ops alone, so that an export holds all of it."""

from nested_mil_tf.features.columns.encoder import ColumnEncoder, ReadCells

__all__ = ["ColumnEncoder", "ReadCells"]
