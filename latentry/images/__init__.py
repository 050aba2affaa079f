"""Decode images to uint8 RGB pixels of a recipe's size."""
