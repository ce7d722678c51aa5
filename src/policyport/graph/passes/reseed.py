"""Takes out the seeds that were baked in when the policy was saved.

It must not touch a stateless op whose seed is a constant or comes from the observation: that is
a fixed function, such as a random projection, and no draw.
"""

from collections.abc import Iterator

import numpy as np

from policyport.graph.ir import Graph, Node, Tensor, walk
from policyport.graph.ops import input_names, op

_STATEFUL_TWINS = {
    "StatelessRandomNormal": "RandomStandardNormal",
    "StatelessRandomUniform": "RandomUniform",
    "StatelessRandomUniformInt": "RandomUniformInt",
    "StatelessTruncatedNormal": "TruncatedNormal",
    "StatelessMultinomial": "Multinomial",
}
_SEED_INPUTS = ("seed", "key", "counter", "alg")


def unchain_seeds(graph: Graph) -> Graph:
    """Replaces a stateless op that gets a new seed each step by a plain draw."""
    written = graph.writes

    def renews(node: Node) -> bool:
        return node.is_draw or (node.op == "Weight" and node.attrs["key"] in written)

    def unchain(node: Node) -> Tensor | None:
        twin = _STATEFUL_TWINS.get(node.op.removesuffix("V2"))
        if twin is None:
            return None
        inputs = list(zip(input_names(node), node.inputs, strict=True))
        if not any(map(renews, walk(t for name, t in inputs if name in _SEED_INPUTS))):
            return None
        result_type = "output_dtype" if twin == "Multinomial" else "dtype"
        attrs = {} if twin == "RandomUniformInt" else {result_type: node.dtypes[0]}
        return op(twin, *(t for name, t in inputs if name not in _SEED_INPUTS), **attrs)

    return graph.rewrite(unchain)


def reseed(graph: Graph, seeds: np.random.SeedSequence | None = None) -> Graph:
    """Without `seeds`, sets every seed to 0, which each runtime takes as "seed from entropy"."""
    pairs = _seed_pairs(seeds)

    def set_seed(node: Node) -> None:
        if "seed2" in node.attrs:
            node.attrs = node.attrs | dict(zip(("seed", "seed2"), next(pairs), strict=True))

    return graph.rewrite(set_seed, in_bodies=True)


def _seed_pairs(seeds: np.random.SeedSequence | None) -> Iterator[list[int]]:
    rng = np.random.default_rng(seeds)
    while True:
        yield rng.integers(1, 2**31, 2).tolist() if seeds else [0, 0]
