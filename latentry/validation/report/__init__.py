"""The HTML validation report."""
