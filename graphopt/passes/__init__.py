"""The built-in passes. Importing a module registers its passes; within a stage, in this order."""

# ruff: noqa: F401, I001
from graphopt.passes import inlining
from graphopt.passes import collectives
from graphopt.passes import dead_code
from graphopt.passes import constants
from graphopt.passes import siblings
from graphopt.passes import duplicates
from graphopt.passes import no_ops
from graphopt.passes import reshapes
from graphopt.passes import slices
from graphopt.passes import concats
from graphopt.passes import indexing
from graphopt.passes import sizes
from graphopt.passes import control_flow
from graphopt.passes import containers
from graphopt.passes import padding
from graphopt.passes import weights
from graphopt.passes import matrices
from graphopt.passes import casts
from graphopt.passes import neutral_elements
from graphopt.passes import logic
from graphopt.passes import clamps
from graphopt.passes import arithmetic
from graphopt.passes import broadcasts
from graphopt.passes import merged_batches
from graphopt.passes import activations
from graphopt.passes import normalizations
from graphopt.passes import rotary
from graphopt.passes import attention
from graphopt.passes import transposes
from graphopt.passes import regrouping
