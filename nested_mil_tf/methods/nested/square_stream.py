# TEMPORARY(methods): import this from nested_mil_tf.methods.nested.region_network.
from nested_mil_tf.methods.nested.region_network import Whitener  # noqa: F401
