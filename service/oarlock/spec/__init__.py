"""What a model takes and gives, and the rules that a request must meet, whatever the protocol."""
