"""One backend for each kind of encoder."""
