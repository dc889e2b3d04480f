"""Cohere's rerank API, for its clients as they are."""
