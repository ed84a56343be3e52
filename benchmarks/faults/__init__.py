"""Faults planted in real data, and how many the checks find. See docs/review.md."""
