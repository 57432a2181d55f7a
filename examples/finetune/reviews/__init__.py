"""Sorts one-line reviews into good and bad."""
