"""What Dagster loads: the project of LATENTRY_PROJECT, or else of ./latentry.yaml."""

from latentry.assets import build_definitions

defs = build_definitions()
