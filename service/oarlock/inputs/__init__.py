"""From the tensors that a caller gave to the checked ones that a model takes, whatever the protocol."""
