"""Reads photos that come with boxes: PASCAL VOC, COCO, TensorFlow Datasets and tables of regions.

`choice.py` decides whether a folder is VOC, COCO or neither. `voc_files.py` and `coco_files.py`
find each format's files, `voc_lists.py` reads VOC's splits, and `voc.py`, `coco.py` and
`tfds_sets.py` make a `Source` with one case a photo. What those three share is in `detection.py`
(cases, labels and splits) and `boxes.py` (from pixels to fractions of the photo).

`region_tables.py` is a later step, for any source of photos: it adds --boxes and --proposals.
"""
