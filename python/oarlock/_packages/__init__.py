"""Programs that run by their paths, under any Python, with the standard library alone."""
