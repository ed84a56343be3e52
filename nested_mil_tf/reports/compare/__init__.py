"""`compare`: which of two models to use. Start at command.py."""
