"""The project file: finding it, reading it, and reporting its errors."""
