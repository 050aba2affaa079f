"""From wherever users keep images to an index with a row for each, and back to their bytes."""
