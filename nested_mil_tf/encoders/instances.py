"""TEMPORARY(embed): the old names of what is in `inputs.py`."""

from nested_mil_tf.encoders.base import Input
from nested_mil_tf.encoders.inputs import INPUTS, describe_instances

INSTANCE_KINDS = INPUTS
InstanceKind = Input
holding = describe_instances
