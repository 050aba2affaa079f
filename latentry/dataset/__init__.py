"""Read a release: `Latents`, `Split`, and the numpy and TensorFlow readers behind them."""
