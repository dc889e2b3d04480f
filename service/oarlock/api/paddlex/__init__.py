"""The wire format of PaddleX serving, for its existing OCR clients."""
