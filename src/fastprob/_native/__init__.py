"""Cython bindings to libfastprob. They trust their callers: every argument is checked before it gets here."""
