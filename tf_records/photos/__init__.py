"""Turns users' photos into pixels, in Python and inside a graph, with the same result.

                In Python, without TensorFlow           Inside a graph
    prepare     preparation.py, prepared_bags.py        decoding.py
    open        opening.py, colours.py, bit_depth.py    graph_formats.py
    orientation orientation.py                          graph_exif.py
    resize      resizing.py                             decoding.py

Records and `predict` take the left side. A SavedModel takes files as they come, so it has the right
side, and the tf.data pipeline uses its last steps on prepared photos.

`fetched_photos.py` comes first, and gives each photo that is named by its address a local file.

Nothing is imported here, so that worker processes can prepare photos without TensorFlow.
"""
