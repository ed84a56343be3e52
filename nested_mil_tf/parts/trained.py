"""Opening a run's network as Keras models."""

import os
from dataclasses import replace

from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.methods.member import keras_member
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.parts.miml import MimlModels
from nested_mil_tf.parts.nested import NestedModels
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.errors import InputError, listing


def load_network(
    run: str | os.PathLike[str], target: str = "", member: int = 0
) -> NestedModels | MimlModels:
    """Returns a trained network, in float32, without the run's calibration or models of columns.

    `target` is by default the first. `member` picks one of the networks that `auto` blended.
    """
    folder = RunFolder(os.fspath(run))
    model = _target_model(load_model(folder), target)
    if member not in range(len(model.members)):
        raise InputError(f"member={member}: the last in {folder.path} is {len(model.members) - 1}.")
    stored = model.members[member]
    config = replace(stored.spec.config, precision="float32", may_quantise=False)
    if config.square_side:
        raise InputError(
            f"The network in {folder.path} looks for small marks, and is neither paper's. Use "
            "`export` for a SavedModel of it."
        )
    plan = stored.spec.encoder_plan
    encoder = input_for(model.schema).stored_encoder(plan, config, stored.backbone)
    views = model.schema.sub_bags
    network = keras_member(config, encoder, model.task, views, stored.variables).network
    if isinstance(network, MimlNetwork):
        return MimlModels(network, encoder, model.task, target=model.spec.name)
    assert isinstance(network, NestedNetwork)
    return NestedModels(network, encoder, views, model.spec.name)


def _target_model(model: Model, name: str) -> TargetModel:
    """Returns the model of the target with this name, or of the first if it is blank."""
    by_name = {target.spec.name: target for target in model.targets}
    if name and name not in by_name:
        raise InputError(f"target={name!r} is not among the run's: {listing(list(by_name))}.")
    return by_name[name] if name else model.targets[0]
