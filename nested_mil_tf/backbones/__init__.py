"""Convolutional and transformer backbones, cut into blocks that lock and unlock separately."""
