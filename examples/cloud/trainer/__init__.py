"""A package to submit with --package-path."""
