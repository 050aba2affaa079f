"""Compare releases: encoders on the same images, or sets of images under the same encoder."""
