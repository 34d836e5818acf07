"""The model families. None imports another."""
