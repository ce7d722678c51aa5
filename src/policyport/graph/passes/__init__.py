"""Rewrites, one to a file. Each is a function from a `Program` to a `Program`."""
