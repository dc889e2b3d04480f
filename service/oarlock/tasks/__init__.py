"""What users have in hand to tensors, and a model's outputs to answers. Only child processes run a task."""
