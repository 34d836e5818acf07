"""Checks of input at the public edge: arrays, tables, labels and settings."""
