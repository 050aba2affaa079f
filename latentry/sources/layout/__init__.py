"""What the paths of images say: splits, classes, columns, and which images are masks."""
