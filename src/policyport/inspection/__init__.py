"""What the files of a policy say about it. Nothing here imports TensorFlow or takes a step."""
