"""The lowerings that only one runtime needs."""

from policyport.graph.passes.lower_ops import Lowerings

FOR_LITERT: Lowerings = {}
FOR_ONNX: Lowerings = {}
