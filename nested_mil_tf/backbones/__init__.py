"""Convolutional and transformer backbones, cut into blocks that lock and unlock separately.

    name --spec_for--> BackboneSpec --load_backbone--> Backbone --copy_blocks--> Keras models

A `BackboneSpec` is what is known before any weights are read. A `Backbone` is its blocks and
weights as data, which a run stores. `text_networks.py` has the pretrained networks for text.

docs/architecture.md says how to add a backbone.
"""
