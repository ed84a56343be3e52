"""`evaluate`: metrics.json and report.html. Start at command.py."""
