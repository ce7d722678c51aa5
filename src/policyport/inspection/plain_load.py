"""Why `tf.saved_model.load` would fail on a model, in a program that imports only TensorFlow."""

import re
from collections.abc import Iterator

from policyport.savedmodel.argument_names import NAME_REPAIRS
from policyport.savedmodel.protos import MetaGraphDef
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.scratch import is_literal
from policyport.savedmodel.type_specs.resolution import describe

# Packages put their ops in a namespace, as in `Addons>Gelu`. Reverb does not.
_FOREIGN_OP = r"Reverb\w*|\w+>\w+"


def plain_load_failures(scan: Scan) -> Iterator[str]:
    """Those beside damage to its files."""
    errors = (describe(spec).bare_load_error for spec in scan.type_specs)
    yield from dict.fromkeys(filter(None, errors))
    graph = scan.meta_graph.graph_def
    bodies = (graph.node, *(function.node_def for function in graph.library.function))
    used = {node.op for nodes in bodies for node in nodes}
    if foreign := sorted(op for op in used if re.fullmatch(_FOREIGN_OP, op)):
        yield f"It holds ops of another package: {', '.join(foreign)}."
    copy = MetaGraphDef(object_graph_def=scan.meta_graph.object_graph_def)
    if any(repair(copy) for repair in NAME_REPAIRS):
        yield "Today's TensorFlow refuses some of its argument names, or mixes them up."
    if not is_literal(scan.location.path):
        yield "TensorFlow does not take its path literally."
