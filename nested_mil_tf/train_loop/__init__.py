"""The one training loop, and what it stands on. It knows no method."""
