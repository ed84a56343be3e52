"""Reading a table that lists cases and their photos."""
