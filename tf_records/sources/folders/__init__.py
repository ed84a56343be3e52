"""Photos that are sorted into folders."""
