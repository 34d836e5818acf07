"""Repairing the probabilities of any model."""
