"""The routes of text-embeddings-inference (TEI), under a prefix for each model."""
