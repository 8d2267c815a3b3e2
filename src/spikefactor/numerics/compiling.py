"""Numba's settings for every kernel."""

from functools import partial

import numba

# Without the GIL threads run in parallel. By NumPy's rules a division by zero raises no error.
_compiler = partial(numba.njit, cache=True, nogil=True, error_model="numpy")
compiled = _compiler()
# Summing in any order lets a loop use vector instructions.
vectorized = _compiler(fastmath={"reassoc", "contract"})
