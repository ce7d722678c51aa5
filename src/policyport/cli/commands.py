"""The commands. A docstring here is the command's help; `\\b` keeps the next lines as they are."""

from contextlib import nullcontext
from enum import Enum
from typing import Annotated

import typer
from typer import Argument, Option

import policyport
from policyport.cli import options
from policyport.cli.session import FAILED, progress, session
from policyport.formats import QUANTIZATIONS

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


Quantization = Enum("Quantization", {name: name for name in QUANTIZATIONS}, type=str)  # type: ignore[misc]
_NOT_KEYWORDS = ("path", "saved_model_dir", "source", "output", "export", "as_json", "verbose")


def _export(context: typer.Context, doing: str, *paths: str) -> None:
    """Calls the public function of the command's name. Its options are that function's keywords."""
    given, name = context.params, str(context.info_name).replace("-", "_")
    keywords = {key: value for key, value in given.items() if key not in _NOT_KEYWORDS}
    with session(as_json=given["as_json"], verbose=given["verbose"]) as terminal:
        from policyport.cli.report_page import export_page, verification_page

        with progress(terminal, doing):
            report = getattr(policyport, name)(*paths, **keywords)
        terminal.answer(report, (verification_page if name == "verify" else export_page)(report))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"policyport {policyport.__version__}")
        raise typer.Exit


@app.callback()
def _policyport(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Open any saved TF-Agents policy on today's TensorFlow, and ship it.

    \b
    Examples:
      policyport inspect policy
      policyport convert policy -o policy.tflite
      policyport export-serving policy -o models/cartpole
      policyport evaluate policy policy.tflite --env CartPole-v1
    """


@app.command()
def inspect(
    path: Annotated[
        str, Argument(metavar="PATH", help="A policy or an export.", show_default=False)
    ],
    checkpoint: options.Checkpoint = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Describe a policy without running any of it.

    Shows its specs, weights and type specs, why a plain load fails, and what stands in the way of
    each export. Exits with 1 if the policy is damaged.

    \b
    Examples:
      policyport inspect run/policies/greedy_policy
      policyport inspect policy.tflite --json
    """
    with session(as_json=as_json, verbose=verbose) as terminal:
        from policyport.cli.inspection_page import inspection_page
        from policyport.inspection.description import inspect_policy

        with progress(terminal, "Reading"):
            found = inspect_policy(path, checkpoint)
        terminal.answer(found, inspection_page(found, checkpoint))
        if found.problems:
            terminal.complain("\n".join(found.problems))
            raise typer.Exit(FAILED)


@app.command()
def convert(
    context: typer.Context,
    output: Annotated[
        str,
        Option(
            "--output", "-o", "--output_file", metavar="FILE", help="The .tflite or .onnx to write."
        ),
    ],
    path: Annotated[
        str | None, Argument(metavar="PATH", help=options.POLICY_HELP, show_default=False)
    ] = None,
    saved_model_dir: Annotated[
        str | None,
        Option("--saved_model_dir", metavar="PATH", help="PATH, as tflite_convert spells it."),
    ] = None,
    deterministic: options.Deterministic = False,
    batch_size: Annotated[
        int | None, Option(metavar="N", min=1, help="Fix the batch axis, which is otherwise free.")
    ] = None,
    micro: Annotated[
        bool, Option("--micro", help="Write for TFLite Micro, with a C array and a header.")
    ] = False,
    quantize: Annotated[
        Quantization | None, Option(help="Shrink a .tflite. int8 needs --observations or --env.")
    ] = None,
    observations: options.Observations = None,
    env: options.Env = None,
    min_agreement: options.MinAgreement = None,
    signature: Annotated[
        str,
        Option(
            "--signature",
            "--saved_model_signature_key",
            metavar="KEY",
            help="'action' keeps TF-Agents' own keys and its info outputs.",
        ),
    ] = "serving_default",
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = None,
    trust: options.Trust = False,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Write a verified .tflite or .onnx file.

    The file appears only once it has acted as the policy does, on its own runtime.

    \b
    Examples:
      policyport convert policy -o policy.tflite
      policyport convert policy -o policy.onnx --deterministic
      policyport convert policy -o tiny.tflite --micro --quantize int8 --env CartPole-v1
    """
    source = saved_model_dir if path is None else path
    if source is None or None not in (path, saved_model_dir):
        raise typer.BadParameter("give one policy, as PATH or as --saved_model_dir.")
    _export(context, "Converting and verifying", source, output)


@app.command()
def export_serving(
    context: typer.Context,
    path: options.PolicyPath,
    output: Annotated[
        str, Option("--output", "-o", metavar="BASE_DIR", help="The folder of numbered versions.")
    ],
    model_version: Annotated[
        int | None, Option(metavar="N", min=0, help="By default, one above the highest.")
    ] = None,
    deterministic: options.Deterministic = False,
    observations: options.Observations = None,
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = None,
    trust: options.Trust = False,
    force: Annotated[
        bool, Option("--force", help="Changes nothing: a version is never replaced.")
    ] = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Publish a verified version for TF Serving.

    Prints the commands that serve it and call it.

    \b
    Examples:
      policyport export-serving policy -o models/cartpole
      policyport export-serving policy -o models/cartpole --checkpoint 40000 --model-version 7
    """
    _export(context, "Exporting and verifying", path, output)


@app.command()
def upgrade(
    context: typer.Context,
    path: options.PolicyPath,
    output: Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    checkpoint: options.Checkpoint = None,
    trust: options.Trust = False,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Write a SavedModel that a plain tf.saved_model.load opens.

    \b
    Examples:
      policyport upgrade policy -o upgraded
      policyport upgrade run/policies/greedy_policy -o best --checkpoint 40000
    """
    _export(context, "Upgrading and verifying", path, output)


@app.command()
def verify(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="SOURCE", help=options.POLICY_HELP)],
    export: Annotated[
        str, Argument(metavar="EXPORT", help="What convert, export-serving or upgrade wrote.")
    ],
    observations: options.Observations = None,
    env: options.Env = None,
    min_agreement: options.MinAgreement = None,
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Check that an export acts as its source does.

    \b
    Examples:
      policyport verify policy policy.tflite
      policyport verify policy models/cartpole --observations seen.npy
    """
    _export(context, "Verifying", source, export)


@app.command()
def evaluate(
    paths: Annotated[list[str], Argument(metavar="PATH", help="One or more policies or exports.")],
    env: Annotated[
        str, Option("--env", metavar="ID", help="A Gymnasium id, or my_package:MyEnv-v0.")
    ],
    episodes: Annotated[int, Option(metavar="N", min=1, help="How many each policy plays.")] = 20,
    deterministic: options.Deterministic = False,
    checkpoint: Annotated[
        str | None,
        Option(metavar="WHICH", help=f"{options.CHECKPOINT_HELP} 'all' ranks a Learner's."),
    ] = None,
    plot: Annotated[
        str | None,
        Option(metavar="FILE", help="Draw return against train step: .png, .svg or .pdf."),
    ] = None,
    seed: Annotated[
        int, Option(metavar="N", min=0, help="Seed the episodes and the policy's draws.")
    ] = 0,
    trust: options.Trust = False,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure and compare returns in a Gymnasium environment.

    Every policy faces the same episodes.

    \b
    Examples:
      policyport evaluate policy --env CartPole-v1
      policyport evaluate policy int8.tflite --env CartPole-v1 --episodes 100
      policyport evaluate run/policies/policy --env CartPole-v1 --checkpoint all --plot curve.png
    """
    with session(as_json=as_json, verbose=verbose) as terminal:
        from policyport.cli.comparison_page import comparison_document, comparison_page
        from policyport.evaluation.comparison import EVERY_CHECKPOINT, Evaluation
        from policyport.evaluation.plotting import plotting

        evaluation = Evaluation(paths, env, checkpoint)
        drawing = nullcontext() if plot is None else plotting(plot, evaluation.sources, force=force)
        with progress(terminal, "Playing", evaluation.size * episodes) as advance, drawing as draw:
            found = evaluation.run(
                episodes, seed=seed, deterministic=deterministic, trust=trust, on_progress=advance
            )
            if draw:
                draw(found)
        is_ranked = checkpoint == EVERY_CHECKPOINT
        flags = ["--deterministic"] * deterministic + ["--trust"] * trust
        terminal.answer(
            comparison_document(found, is_single=len(paths) == 1 and not is_ranked),
            comparison_page(found, plot, is_ranked=is_ranked, flags=flags),
        )
        if found.problems:
            terminal.complain("\n".join(found.problems))
            raise typer.Exit(FAILED)
