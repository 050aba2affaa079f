"""The lists and tables that a source has besides its images, and those that it leaves unused."""
