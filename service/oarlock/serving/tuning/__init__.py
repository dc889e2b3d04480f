"""`runtime: auto`: finds by measurement the runtime, instances and batch size that serve a model best."""
