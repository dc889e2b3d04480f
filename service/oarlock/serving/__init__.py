"""Takes an admitted request to a loaded version and back, and keeps the versions loaded."""
