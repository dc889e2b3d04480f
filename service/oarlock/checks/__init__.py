"""What a version must pass before it goes live."""
