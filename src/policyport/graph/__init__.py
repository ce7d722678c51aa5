"""The step graph, flat inputs to flat outputs, and the passes that rewrite it."""
