"""From what a restored function returned to distributions that work."""

from typing import Any

import tensorflow as tf

from policyport.tf.type_specs.saved import SavedValue, UnavailableClassError

__all__ = ["UnavailableClassError", "working_distributions"]


@tf.autograph.experimental.do_not_convert
def working_distributions(structure: Any) -> Any:
    """The same nest, with every saved object rebuilt. Works eagerly and inside a `tf.function`.

    A restored function rebuilds what it can and never raises for the rest, so that a missing class
    blocks nothing but this call.

    Raises:
        UnavailableClassError: nobody supplies one of the classes.
    """
    return tf.nest.map_structure(
        lambda leaf: leaf.build() if isinstance(leaf, SavedValue) else leaf, structure
    )
