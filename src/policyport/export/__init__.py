"""From a source to a verified export and its report."""
