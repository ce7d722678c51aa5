"""A policy on a TF Serving export: its `serving_default`, as the manifest describes it."""

from functools import cached_property

import tensorflow as tf

from policyport import nests
from policyport.errors import SourceError
from policyport.graph.tracing import Step
from policyport.loading.model import Model
from policyport.manifest import SERVING_FILE, read_manifest
from policyport.nests import Nest
from policyport.runtime.backend import ExportBackend
from policyport.runtime.saved_backend import SavedBackend
from policyport.source.convention import Convention
from policyport.source.functions import signatures
from policyport.timesteps import PolicyStep


class ServingBackend(ExportBackend, SavedBackend):
    def __init__(self, model: Model, seed: int | None = None, device: str = "CPU") -> None:
        self.manifest = read_manifest(model.side_files[SERVING_FILE], model.scan.location.shown)
        super().__init__(model, seed, device)

    @cached_property
    def step(self) -> Step:
        manifest, interface = self.manifest, self.manifest.interface
        signature = signatures(self.model.scan).get(manifest.signature)
        if signature is None or (signature.inputs.keys(), signature.outputs.keys()) != (
            manifest.inputs.keys(),
            manifest.outputs.keys(),
        ):
            raise SourceError(
                f"The manifest in {self.shown!r} belongs to another model.\n"
                "Export the policy again."
            )

        def split(outputs: Nest) -> PolicyStep:
            specs = PolicyStep(interface.action, interface.state)
            named = ((outputs[name], spec) for name, spec in interface.outputs.items())
            return nests.pack(
                specs, [tf.cast(t, s.dtype) if tf.is_tensor(t) else t for t, s in named]
            )

        arguments = signature.key_order
        convention = Convention(
            manifest.saver, interface, signature, arguments, split, manifest.batch_size, True
        )
        return Step.of(self.model, convention)
