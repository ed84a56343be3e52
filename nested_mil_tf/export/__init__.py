"""Writing a light export, which takes TensorFlow."""
