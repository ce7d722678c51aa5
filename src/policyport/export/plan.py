"""What every target starts from: the program as it will be shipped, and its manifest."""

from collections.abc import Mapping
from dataclasses import replace

from policyport.errors import InputError, UnsupportedError
from policyport.graph.dependence import remembered_keys, shares_draws
from policyport.graph.ir import Program, UntraceableError
from policyport.graph.masks import mask_inputs
from policyport.graph.pipeline import for_export
from policyport.runtime.saved import SavedBackend
from policyport.schema import Manifest
from policyport.schema.options import DEFAULT_SIGNATURE, ExportOptions
from policyport.tf import kernels


def plan_export(
    source: SavedBackend, options: ExportOptions, *, portable: bool, keeps_variables: bool = False
) -> tuple[Program, Manifest]:
    """The program has exactly the export's inputs and outputs, under the interface's names.

    Args:
        keeps_variables: All rows share draws and written variables just as they do in the source.
    """
    batch_size = options.batch_size and int(options.batch_size)
    original_keys = _original_keys(source, options.signature)
    try:
        program = source.program(
            deterministic=options.deterministic, with_info=bool(original_keys), portable=portable
        )
    except UntraceableError as error:
        raise UnsupportedError(
            f"This policy cannot be exported, because {error}.\n"
            "It still runs through load_policy, and `policyport upgrade` makes it load anywhere."
        ) from error
    masks = mask_inputs(program)
    keeps_variables = keeps_variables and bool(remembered_keys(program) or shares_draws(program))
    program = for_export(program, kernels, batch_size, rows_share_state=keeps_variables)
    _check_shapes(program)
    interface, taken = program.interface, {*program.needed_inputs, *original_keys}
    program = replace(program, inputs={n: s for n, s in interface.inputs.items() if n in taken})
    recorded = {
        "deterministic": options.deterministic,
        "batch_size": batch_size,
        "quantize": options.quantize,
        "micro": options.micro,
        "keeps_variables": keeps_variables,
    }
    return program, Manifest(
        saver=source.step.convention.saver,
        interface=interface,
        signature=options.signature,
        inputs={name: original_keys.get(name, name) for name in program.inputs},
        outputs={name: original_keys.get(name, name) for name in interface.outputs},
        ignored_inputs=tuple(program.ignored_inputs),
        masks=masks,
        checks=(),
        batch_size=program.batch_size,
        stochastic=program.draws,
        initial_state=program.initial_state,
        train_step=source.train_step(),
        metadata=source.metadata(),
        fingerprint=source.model.fingerprint(),
        options={name: value for name, value in recorded.items() if value},
    )


def _check_shapes(program: Program) -> None:
    for name, spec in program.interface.outputs.items():
        shape = program.outputs[name].shape
        if shape is not None and (shape[:1] != (program.batch_axis,) or not spec.fits(shape[1:])):
            shown = tuple("batch" if size < 0 else size for size in shape)
            raise UnsupportedError(
                f"This policy cannot be exported: its {name} has the shape {shown}, which is not "
                f"one {spec.shape} for each row of a batch.\nTry --batch-size 1."
            )


def _original_keys(source: SavedBackend, signature: str) -> Mapping[str, str]:
    keys = source.step.convention.signature_keys
    if signature == DEFAULT_SIGNATURE:
        return {}
    if signature == "action" and keys:
        return keys
    choices = f"{DEFAULT_SIGNATURE!r} (the default)" + " or 'action' (TF-Agents' keys)" * bool(keys)
    raise InputError(f"signature: this policy can be exported as {choices}, not {signature!r}.")
