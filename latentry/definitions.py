"""The definitions that Dagster loads, from `LATENTRY_PROJECT` or else ./latentry.yaml."""

from latentry.assets import build_definitions

defs = build_definitions()
