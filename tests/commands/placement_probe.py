"""Trains on a host and four logical CPUs, and records what ran where.

TensorFlow takes logical devices only before it starts, so this runs in a process of its own.
A device is recorded by its number: "0" is the host.
"""

import os
import threading
from collections import defaultdict
from graphlib import TopologicalSorter
from unittest import mock

import tensorflow as tf

import nested_mil_tf as mil

DEVICES = [f"CPU:{number}" for number in range(1, 5)]
TOWER_COUNT = 3
# What was seen in the present training, by the name that the tests ask for.
places = defaultdict(set)


def split_the_cpu():
    (cpu,) = tf.config.list_physical_devices("CPU")
    logical = [tf.config.LogicalDeviceConfiguration()] * (1 + len(DEVICES))
    tf.config.set_logical_device_configuration(cpu, logical)


def waits_for_another_tower(graph, op_types):
    """Whether an op of these types depends on another of them on another device."""
    parents = {
        op: [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        for op in graph.get_operations()
    }
    devices_before = {}
    for op in TopologicalSorter(parents).static_order():
        devices_before[op] = set().union(*(devices_before[parent] for parent in parents[op]))
        if op.type in op_types:
            devices_before[op].add(op.device)
            if len(devices_before[op]) > 1:
                return True
    return False


def note_graph(phase, variables, graph):
    """Records the devices of a training step's kernels, ops and updates."""
    places[f"{phase}: variables"] = {
        (variable.shape.rank, variable.device[-1])
        for variable in variables
        if variable.shape.rank > 1
    }
    backward = {"Conv2DBackpropFilter", "Conv2DBackpropInput"}
    for op_types in ({"Conv2D"}, backward, {"ResourceApplyAdam"}):
        places["waits_for_another_tower"].add(waits_for_another_tower(graph, op_types))
    captured = {id(inner): outer for outer, inner in graph.captures}
    pixels = graph.inputs[1]
    for op in graph.get_operations():
        kind = "head" if "hidden" in op.name and op.type == "MatMul" else op.type
        places[f"{phase}: {kind}"].add(op.device[-1:])
        if op.type == "ResourceApplyAdam":
            variable = captured[id(op.inputs[0])]
            places["update_beside_variable"].add(variable.device[-1] == op.device[-1])
        if op.type != "Shape" and any(tensor is pixels for tensor in op.inputs):
            places["all_pixels_read_on"].add(op.device[-1:])


def meet(barrier, name, device):
    """Records a device's first job, and holds it until the other devices' are under way too."""
    if device[-1] not in places[name]:
        places[name].add(device[-1])
        barrier.wait(timeout=120)


def train(records, run, options):
    """Trains with an empty feature cache, and returns `places` with each set sorted."""
    # These are imported late, as a module may start TensorFlow.
    from nested_mil_tf.encoders.keras_runtime import KerasRuntime
    from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
    from nested_mil_tf.methods.nested.solver import NeutralSolver
    from nested_mil_tf.train_loop.steps import Steps

    run_step = Steps.run
    solve = NeutralSolver.solve
    run_backbone = KerasRuntime.run
    solvers = threading.Barrier(TOWER_COUNT)
    encoders = threading.Barrier(len(DEVICES))

    def watched_step(self, inputs, graph, rate):
        sums = run_step(self, inputs, graph, rate)
        phase = self._phase.name
        if phase in ("pretraining", "phase 1") and f"{phase}: variables" not in places:
            note_graph(phase, self.variables, self.traces[graph].graph)
        return sums

    def watched_solve(self, *arguments):
        meet(solvers, "solver", self._input.pixels.value.device)
        return solve(self, *arguments)

    def watched_backbone(self, *arguments):
        if self._device:
            meet(encoders, "features", self._device)
        return run_backbone(self, *arguments)

    places.clear()
    with (
        mock.patch.dict(os.environ, NESTED_MIL_CACHE=str(run.parent / "cache")),
        mock.patch.object(Steps, "run", watched_step),
        mock.patch.object(NeutralSolver, "solve", watched_solve),
        mock.patch.object(KerasRuntime, "run", watched_backbone),
        mock.patch.object(PhotoEncoder, "batch_size", 4),
    ):
        mil.train(records, run, mil.TrainOptions(**options, devices=DEVICES))
    return {name: sorted(found) for name, found in places.items()}
