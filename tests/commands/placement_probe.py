"""Runs on a host and four logical CPUs, made before TensorFlow starts, and says what ran where."""

import json
import sys
import threading
from collections import defaultdict
from graphlib import TopologicalSorter

import tensorflow as tf

import nested_mil_tf as mil

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 5
)
DEVICES = [f"CPU:{number}" for number in range(1, 5)]
places = defaultdict(set)


def waits_for_another_tower(graph, kind):
    """Whether an op of this kind depends on one of them on another device."""
    parents = {
        op: [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        for op in graph.get_operations()
    }
    before = {}
    for op in TopologicalSorter(parents).static_order():
        before[op] = set().union(*(before[parent] for parent in parents[op]))
        if op.type.startswith(kind) and (kind != "Conv2D" or op.type == kind):
            before[op].add(op.device)
            if len(before[op]) > 1:
                return True
    return False


def note_graph(phase, variables, graph):
    places[f"{phase}: variables"] = {
        (v.shape.rank, v.device[-1]) for v in variables if v.shape.rank > 1
    }
    for kind in ("Conv2D", "Conv2DBackprop", "ResourceApplyAdam"):
        places["waits_for_another_tower"].add(waits_for_another_tower(graph, kind))
    captured = {id(inner): outer for outer, inner in graph.captures}
    for op in graph.get_operations():
        kind = "head" if "hidden" in op.name and op.type == "MatMul" else op.type
        places[f"{phase}: {kind}"].add(op.device[-1:])
        if op.type == "ResourceApplyAdam":
            places["update_beside_variable"].add(
                captured[id(op.inputs[0])].device[-1] == op.device[-1]
            )
        if op.type != "Shape" and any(own is graph.inputs[1] for own in op.inputs):
            places["all_pixels_read_on"].add(op.device[-1:])


def watch():
    from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
    from nested_mil_tf.methods.nested.solver import NeutralSolver
    from nested_mil_tf.train_loop.steps import Steps

    step, solve, compiled = Steps.run, NeutralSolver.solve, PhotoEncoder._make_batch_encoder
    # Each is passed only if all the devices' first jobs are under way at once.
    solvers, encoders = threading.Barrier(3), threading.Barrier(len(DEVICES))

    def meet(barrier, name, device):
        if device[-1] not in places[name]:
            places[name].add(device[-1])
            barrier.wait(timeout=120)

    def watched_step(self, inputs, graph, rate):
        sums, name = step(self, inputs, graph, rate), self._phase.name
        if name in ("pretraining", "phase 1") and f"{name}: variables" not in places:
            note_graph(name, self.variables, self.traces[graph].graph)
        return sums

    def watched_solve(self, *arguments):
        meet(solvers, "solver", self._input.pixels.value.device)
        return solve(self, *arguments)

    def watched_compiled(self, device):
        encode = compiled(self, device)

        def watched(*arguments):
            if device:
                meet(encoders, "features", device)
            return encode(*arguments)

        return watched

    Steps.run, NeutralSolver.solve, PhotoEncoder._make_batch_encoder = (
        watched_step,
        watched_solve,
        watched_compiled,
    )
    PhotoEncoder.batch_size = 4


def main(records, run, options):
    watch()
    mil.train(records, run, mil.TrainOptions(**json.loads(options), devices=DEVICES))
    print(json.dumps({name: sorted(found) for name, found in places.items()}))


if __name__ == "__main__":
    if sys.argv[1] == "check":
        from nested_mil_tf.api.commands import check_devices

        sys.exit(not check_devices(DEVICES))
    main(*sys.argv[1:])
