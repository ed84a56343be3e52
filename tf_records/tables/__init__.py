"""Tables of any format, and what their cells mean."""
