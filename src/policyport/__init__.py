"""Open any saved TF-Agents policy on today's TensorFlow, and ship it."""
