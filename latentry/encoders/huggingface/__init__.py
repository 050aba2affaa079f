"""Fetch a Hugging Face model, reproduce its image processor, and load it."""
