"""Read, cut and identify the user's Keras models."""
