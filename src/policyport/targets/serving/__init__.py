"""A version folder for TF Serving."""
