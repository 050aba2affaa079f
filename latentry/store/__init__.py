"""Where everything is kept: paths, commits, versions and clean-up."""
