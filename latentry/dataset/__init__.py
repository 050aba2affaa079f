"""`Latents`, `Split` and the readers of a release."""
