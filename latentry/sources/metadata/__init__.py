"""Splits, labels and metadata tables."""
