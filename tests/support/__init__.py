"""Tools for testing Oarlock from outside, as a user runs it."""
