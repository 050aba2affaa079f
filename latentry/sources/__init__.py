"""Index an image source, with one row per image, and read the indexed images back."""
