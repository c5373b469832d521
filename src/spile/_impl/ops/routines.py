"""Running one of the runtime's routines at once, as compiled code would call it."""

from __future__ import annotations

from typing import Any

import numpy as np

from spile import _native
from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray
from spile._impl.trace.core import Rule, Value, to_array

IN_BLAS = frozenset({"cholesky", "triangular_solve", "factorise"})
# For a routine that treats the leading axes of its arrays as a batch: the parameter that counts it.
BATCH_PARAMETERS = {"cholesky": 1, "triangular_solve": 1, "factorise": 2, "fft": 1, "argsort": 1}


def routine_impl(result_type: Rule, routine: Rule) -> Rule:
    """The `impl` of a primitive with these two rules."""

    def impl(*args: Value, **params: Any) -> Any:
        arrays = [to_array(x) for x in args]
        avals = [x.aval for x in arrays]
        types = result_type(*avals, **params)
        name, parameters = routine(*avals, **params)
        request = np.array([_native.ROUTINES.index(name), *parameters], np.int64)
        header = _native.adopt(ShapedArray(request.shape, dtypes.int64), request)
        in_avals, out_avals = [header.aval, *avals], types if type(types) is list else [types]
        run = _native.Executable(_native.RUN_ROUTINE, None, in_avals, [], out_avals, [], True)
        results = run(header, *arrays)
        return results if type(types) is list else results[0]

    return impl
