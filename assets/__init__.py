"""Build Dagster assets, checks and jobs from a project."""

from latentry.assets.factory import build_definitions

__all__ = ["build_definitions"]
