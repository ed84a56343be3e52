"""Table cells as features, by core TensorFlow ops alone, so that an export holds all of it."""
