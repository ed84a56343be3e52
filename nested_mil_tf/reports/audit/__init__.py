"""`audit`: likely mistakes in the data. Start at command.py."""
