"""Convolutional and transformer backbones, cut into blocks that lock and unlock separately.

    name --spec_for--> BackboneSpec --load_backbone--> Backbone --copy_blocks--> Keras models

A `BackboneSpec` is what is known before any weights are read. A `Backbone` is its blocks and
weights as data, which a run stores.

To add a backbone:

1. Choose its `WeightSource`. `Preset` serves anything that keras-hub loads, and `Dinov2` and
   `Siglip` serve those families. For other weights, write one: `small_cnn.py` is the shortest.
2. Add a `BackboneSpec` to `BACKBONES`, in `catalogue.py`.
3. If it is downloaded, pin its revision, and put its files' checksums in `checksums.py`.

A user needs none of this for a keras-hub preset, which `--backbone` takes by its name or folder.
"""
