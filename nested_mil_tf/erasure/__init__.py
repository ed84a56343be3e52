"""`forget`: removing cases from records, runs, memories and the cache. Start at command.py."""
