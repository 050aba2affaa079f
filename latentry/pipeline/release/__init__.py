"""Give a validated candidate its version and notes, and publish it."""
