"""What records hold, and what in them could mislead a model."""
