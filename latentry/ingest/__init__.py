"""Turn the inputs that `save` accepts into batches with a schema."""
