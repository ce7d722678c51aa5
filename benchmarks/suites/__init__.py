"""Each suite is a module with `run(quick)`, which yields rows. It gets a process of its own."""

NAMES = (
    "steps",
    "batches",
    "serving",
    "startup",
    "calls",
    "growth",
    "files",
    "large",
    "scale",
    "commands",
)
