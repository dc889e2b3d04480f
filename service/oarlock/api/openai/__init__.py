"""OpenAI's embeddings API, for its clients as they are."""
