"""The functions behind `latentry.load`, `save` and `encode`, and running a set's job."""
