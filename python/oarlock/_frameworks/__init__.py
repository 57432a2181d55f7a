"""What the callbacks need to resume a framework's own loop and loaders."""
