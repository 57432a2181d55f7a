"""Oarlock runs a training program as a gang of processes, and keeps it running."""
