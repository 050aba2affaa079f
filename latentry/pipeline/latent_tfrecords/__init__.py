"""Encode the images that have no latent yet, and write the candidate's shards."""
