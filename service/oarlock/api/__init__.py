"""The protocols. Only this package knows FastAPI, gRPC or a status code."""
