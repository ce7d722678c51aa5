"""Plays policies in Gymnasium environments."""
