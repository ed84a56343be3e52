"""Makes and runs LiteRT files. Converting needs TensorFlow; quantising and running do not."""
