"""`Policy`, and what stands between a call and an engine."""
