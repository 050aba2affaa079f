"""The store: its layout, releases, checkpoints, caches and garbage collection."""
