"""Parameter types, for kernels that are compiled ahead of their first call."""

from numba import types

INT = types.int64
FLOAT = types.float64
BYTES = types.uint8[::1]  # an arena

# float64 arrays of any strides and alignment.
INPUT_VECTOR = types.Array(types.float64, 1, "A", readonly=True, aligned=False)
INPUT_MATRIX = types.Array(types.float64, 2, "A", readonly=True, aligned=False)
OUTPUT_VECTOR = types.Array(types.float64, 1, "A", aligned=False)

BYTE_POINTER = types.CPointer(types.uint8)
DOUBLE_POINTER = types.CPointer(types.float64)
