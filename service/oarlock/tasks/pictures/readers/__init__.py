"""A reader turns one exporter's files into a picture task's settings."""
