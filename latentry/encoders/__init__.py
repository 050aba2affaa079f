"""The ViT, MAE training, and a loader for each kind of checkpoint."""
