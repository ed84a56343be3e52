import io
from dataclasses import replace

import numpy as np
from PIL import Image

from tf_records.bag import Box, Photo
from tf_records.inspection.contact_sheet import thumbnail


def test_labels_of_one_region_do_not_hide_one_another():
    file = io.BytesIO()
    Image.new("RGB", (200, 200)).save(file, "PNG")
    photo = Photo(sub_bag="all", content=file.getvalue(), name="black.png", origin="row 2")
    box = Box("", (0.3, 0.2, 0.9, 0.9))

    def lettering(*labels):
        picture = thumbnail(photo, 200, [replace(box, label=label) for label in labels])
        return int((np.asarray(picture)[..., 2] > 200).sum())

    labels = ("parking meter", "microwave", "oven")
    assert lettering(*labels) == sum(map(lettering, labels)) > 0
