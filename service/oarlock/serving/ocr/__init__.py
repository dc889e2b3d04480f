"""OCR, the one task of several models: a pipeline whose steps are built in."""
