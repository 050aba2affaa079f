"""Decode images to uint8 pixels and cache them."""
