"""What the protocols share: ids, keys, bodies, errors, logs and traces."""
