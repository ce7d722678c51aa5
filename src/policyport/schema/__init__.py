"""What a policy takes and returns, how a caller's values are read, and what an export records."""

from policyport.schema.array_spec import ArraySpec
from policyport.schema.batches import Arrays, Batch
from policyport.schema.interface import Interface
from policyport.schema.manifest import Manifest
from policyport.schema.nests import Nest
from policyport.schema.timesteps import PolicyStep, TimeStep
