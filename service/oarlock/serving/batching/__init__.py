"""Requests wait here for a worker, and leave in batches."""
