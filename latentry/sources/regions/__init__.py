"""Turn each file into several rows: the boxes or tiles of an image, or the frames of a video."""
