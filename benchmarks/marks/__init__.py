"""Whether small marks are found, and where."""
