"""From the bytes of an image file to uint8 RGB pixels of a recipe's size."""
