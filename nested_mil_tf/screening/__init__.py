"""What flags a case beside its confidence, and what might settle it."""
