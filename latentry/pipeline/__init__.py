"""The implementation of each asset, in modules named by asset key. None imports Dagster."""
