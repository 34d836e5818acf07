"""The stored format, and how older ones open."""
