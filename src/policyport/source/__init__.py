"""From a path to checked files: find, scan and diagnose a policy, and choose its weights."""
