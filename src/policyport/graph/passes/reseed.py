"""Takes out the seeds that were baked in when the policy was saved."""

from collections.abc import Iterator

import numpy as np

from policyport.graph.ir import Node, Program


def reseed(program: Program, seeds: np.random.SeedSequence | None = None) -> Program:
    """Without `seeds`, sets every seed to 0, which each runtime takes as "seed from entropy"."""
    pairs = _seed_pairs(seeds)

    def set_seed(node: Node) -> None:
        if "seed2" in node.attrs:
            node.attrs = node.attrs | dict(zip(("seed", "seed2"), next(pairs), strict=True))

    return program.rewrite(set_seed, in_bodies=True)


def _seed_pairs(seeds: np.random.SeedSequence | None) -> Iterator[list[int]]:
    rng = np.random.default_rng(seeds)
    while True:
        yield rng.integers(1, 2**31, 2).tolist() if seeds else [0, 0]
