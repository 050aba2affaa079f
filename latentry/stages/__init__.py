"""One plain function for each stage of the pipeline. Nothing here knows of Dagster."""
