"""`Program`, and the passes that rewrite it. Nothing here imports TensorFlow."""
