"""Child processes: how the front starts, talks to and supervises them, and what they run."""
