"""Reads photos that are sorted into folders, whose names give splits, labels, cases and views.

`tree.py` lists the folder once, and `folder_names.py` says what one name means. The VOC and COCO
readers use both too. `folder_levels.py` decides what each level of folders is, and
`sorted_photos.py` lists the cases accordingly: start there. If that fails or looks wrong,
`suggestions.py` names a likelier layout, such as a table of cases that `nearby_tables.py` found.

`name_tags.py` is a later step, for manifests as well: it takes views from the photos' file names.
"""
