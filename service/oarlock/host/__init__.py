"""The machine that the server runs on: its CPUs, its allocator and its log."""
