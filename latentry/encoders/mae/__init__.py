"""The masked autoencoder: model, trainer, data, defaults and figures."""
