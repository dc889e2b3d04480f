"""OCR beside `paddlex --serve`, and how other requests fare while photos are read."""

from benchmarks.ocr.measurements import measure

__all__ = ["measure"]
