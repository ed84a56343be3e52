"""Models that are solved for: linear, kernel and trees, and the stack that weighs them."""
