"""Checks, statistics and the report page."""
