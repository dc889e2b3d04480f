"""Models and built-in ops chained by `pipeline.yaml`, and served like one model."""
