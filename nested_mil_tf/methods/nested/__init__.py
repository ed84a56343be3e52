"""The nested network: Stec, Klabjan and Utke, "Nested multi-instance image classification".

| In the paper | Here |
| --- | --- |
| The networks C_j ("towers"), and the fully connected layers H (the "head") | layers.py |
| "Model overview", and the configurations of "Sub-bag dropout" | network.py |
| The same network on frozen features, without Keras | array_network.py |
| The neutral instance of equation 3 | solver.py, neutral.py |
| "Pretraining" and "Training phases" | phases.py, tower_inputs.py |

The aggregation f_a is in layers/pooling.py, the layout on four GPUs in layers/devices.py, and the
fills in tf_records/pipeline/fill.py.

The three region_*.py files are not the paper's. They add a level below the photo, to find marks
too small to show in its embedding.
"""
