"""Train or import an encoder and store it as a checkpoint."""
