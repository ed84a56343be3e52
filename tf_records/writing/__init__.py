"""Writing records: the first source, and later appends."""
