"""What the stored formats share: their version, weights by name, and the migrations."""

from nested_mil_tf.storage.migrations import version_1  # noqa: F401 TEMPORARY(lead)

FORMAT_VERSION = 4

FEWEST_CASES = 5
"""Whatever a model keeps of its training data rests on at least so many cases."""
