"""Oarlock's own routes."""
