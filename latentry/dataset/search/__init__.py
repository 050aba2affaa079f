"""Find the rows of a release that are most similar to a query."""
