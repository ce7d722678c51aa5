"""The arguments and flags that several commands share."""

from typing import Annotated

from typer import Argument, Option

POLICY_HELP = "A SavedModel, or a folder or archive that holds one."
CHECKPOINT_HELP = "A checkpoint's path or train step, 'latest' or 'saved'."

PolicyPath = Annotated[str, Argument(metavar="PATH", help=POLICY_HELP, show_default=False)]
Checkpoint = Annotated[str | None, Option("--checkpoint", metavar="WHICH", help=CHECKPOINT_HELP)]
Deterministic = Annotated[
    bool, Option("--deterministic", help="Take the greedy action of a stochastic policy.")
]
Observations = Annotated[
    str | None,
    Option("--observations", metavar="FILE", help="Real observations to use: .npy or .npz."),
]
Env = Annotated[
    str | None,
    Option(
        "--env",
        metavar="ID",
        help="Take observations from a Gymnasium environment, and judge a quantised file by its "
        "return there.",
    ),
]
MinAgreement = Annotated[
    float | None,
    Option(
        "--min-agreement",
        metavar="SHARE",
        min=0,
        max=1,
        help="The share of actions that a quantised file must get right; 0.9 by default.",
    ),
]
Seed = Annotated[
    int | None, Option("--seed", metavar="N", min=0, help="Seed the inputs of the check.")
]
Trust = Annotated[
    bool, Option("--trust", help="Load a model that can touch files, the network or Python.")
]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Verbose = Annotated[bool, Option("--verbose", help="Show library logs and tracebacks.")]
