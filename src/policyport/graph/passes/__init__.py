"""Rewrites of the step graph, one to a file. Each is a function from graph to graph."""
