"""A session in this process, with live weights."""
