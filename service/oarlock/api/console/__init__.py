"""The console at /, and the API reference at /docs."""
