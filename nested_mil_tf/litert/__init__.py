"""Making and running LiteRT files, for light exports and for training's features."""
