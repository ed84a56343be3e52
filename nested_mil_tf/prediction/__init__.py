"""Answers and evidence for a source, a frame or a request."""
