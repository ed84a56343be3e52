"""`serve`: a model behind HTTP. Only `options` can be imported without the extra."""
