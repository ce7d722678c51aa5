"""Takes out the seeds that were baked in when the policy was saved."""

from collections.abc import Iterator

import numpy as np

from policyport.graph.ir import Graph, Node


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
