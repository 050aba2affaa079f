"""The work behind each asset, named by asset key. Nothing here imports Dagster."""
