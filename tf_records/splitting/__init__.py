"""Dealing cases into groups, splits and folds."""
