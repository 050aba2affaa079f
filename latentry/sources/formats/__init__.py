"""One reader for each file format that holds images."""
