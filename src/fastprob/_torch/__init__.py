"""The operators behind fastprob.torch. library.py says how each is put together."""
