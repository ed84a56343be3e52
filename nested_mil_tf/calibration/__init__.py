"""From out-of-fold scores to probabilities, intervals and the thresholds for review."""
