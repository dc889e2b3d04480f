"""A reader turns one exporter's files into a task's settings. Nothing else knows those files' formats."""
