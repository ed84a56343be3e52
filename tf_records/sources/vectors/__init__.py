"""Bags of feature vectors."""
