"""The sections of report.html. A template has a section's words, and a module its figures."""
