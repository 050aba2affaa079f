"""Splits, labels and metadata files."""
