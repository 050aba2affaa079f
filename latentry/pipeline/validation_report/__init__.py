"""Read a candidate back, check it, and build its report."""
