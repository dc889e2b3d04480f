"""Keeps what is served in step with the folder: scan it, plan, apply."""
