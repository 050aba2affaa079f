"""Build Dagster assets, checks, jobs and sensors from a project."""

from latentry.assets.component import LatentryComponent
from latentry.assets.factory import build_definitions

__all__ = ["LatentryComponent", "build_definitions"]
