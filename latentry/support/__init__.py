"""General helpers: digests, progress, threads, messages, text, compression and lazy imports."""
