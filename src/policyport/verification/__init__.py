"""Holds an engine to the restored function, which is the only source of right answers here."""
