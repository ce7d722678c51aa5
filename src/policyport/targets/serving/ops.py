"""TF Serving has all of TensorFlow's ops."""

from policyport.targets.support import Support

SUPPORT = Support("TF Serving", runs=None)
