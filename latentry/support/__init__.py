"""Helpers that know nothing of latents: digests, progress, threads and messages."""
