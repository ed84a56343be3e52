"""MIML-FCN+: Yang, Zhou, Cai and Ong, "MIML-FCN+: Multi-instance Multi-label Learning via Fully
Convolutional Networks with Privileged Information" (2017).

| In the paper | Here |
| --- | --- |
| MIML-FCN (section 3.1), and its graph form (3.3) | stream.py, network.py |
| The square, ranking and PI losses (equations 8 and 10 to 12) | losses.py |
| The slack-FCN, and training in turns (3.2) | privileged.py, phases.py |
| Boxes and captions as privileged information, or PI (4) | boxes.py, captions.py |

The paper's loss-FCN and slack-FCN are the loss stream and the slack stream here.
"""
