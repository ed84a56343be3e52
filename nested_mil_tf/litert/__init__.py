"""Makes and runs LiteRT files. Making one needs TensorFlow; running one does not."""
