"""The work behind `inspect`, `verify`, `convert`, `quantize` and `bench`."""
