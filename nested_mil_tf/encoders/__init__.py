"""What a model sees: backbones, and the encoders of photos, vectors and columns."""
