"""Compares compiled code with the eager reference, and both with float64."""

import contextlib
import dataclasses
import functools
from collections import Counter
from unittest import mock

import ml_dtypes
import numpy as np

import spile as jax
from spile._impl.backends import compile as compiler
from spile._impl.base import config, dtypes
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.loops import verify
from spile._impl.model.machine import Machine
from spile._impl.trace.core import to_array
from spile._impl.trace.staging import trace_to_jaxpr
from tests.fuzz import counts, wide
from tests.fuzz.program import SYMBOL

TIMES_THE_REFERENCE = 4
ULPS = 4
LONG_SUM_ULPS = 256  # Equal terms all round one way, within each of the runs that a sum is made in.
# The reference has no bound of its own. This one only catches a wrong rule for staged code.
REFERENCE_ULPS = 1000
NUDGED_RUNS = 4
# LLVM splits or widens vectors to suit the host, so any machine runs our code for all of these.
TARGETS = {
    "host": {},
    "avx2": {},
    "wide": {"vector_bytes": 64, "has_masks": True},
    "narrow": {"vector_bytes": 16, "has_masks": False},
}


@dataclasses.dataclass(frozen=True)
class TinyMachine(Machine):
    """Small programs get the plans that only large ones otherwise repay."""

    l1_bytes: int = 192
    l2_bytes: int = 256
    short_axis: int = 2
    misprediction: int = 1
    window: int = 0
    hand_off: int = 1
    compile_cost: int = 0
    cores: int = 8
    minor: int = 1

    row_piece, product_rows, tile_points = 1, 2, 64
    spare_bytes, longest_body, cheap_body = 2**22, 450, 24

    def accepts(self, change, before, after):
        return True


# What the passes "hasty" change.
HASTY = {
    "backends.generate": {"Machine": TinyMachine},
    "passes.checkpoints": {"gradient_budget": lambda: 64},
    "passes.accumulation": {"_MOST_FACTORS": 2},
    "loops.lowering.updates": {"MOST_PIECES": 1},
    "passes.functions": {"_LEAST_SAVED": 0, "_SHORTEST": 0, "_IN_A_LOOP": 1},
    "passes.in_place": {"_SMALL_SHARE": 2},
    "loops.lowering.crowding": {"_CROWD": 3},
    "loops.costs": {"_COLD_SHARE": 0.2},
    "backends.cpu.ssa": {"_LONG_BLOCK": 5},
    "loops.scheduling.time_tiles": {"_steps": lambda _, loop, *__: 2 * (loop.length > 1)},
    "loops.scheduling.vector_axes": {"_LEAST_REUSE": 1},
    "loops.scheduling.outline": {"_SEGMENT": 2},
    "backends.cpu.kernels": {"_SHORT_NEST": 0},
    "backends.cpu.nests": {"_SHORTEST_RUN": 2, "_LONGEST_BLOCKED_SUM": 8},
    "backends.cpu.operations": {"_INLINING_BUDGET": 0},
}

tally = Counter()


class Mismatch(AssertionError):
    pass


class Unproved(AssertionError):
    pass


class Wasteful(AssertionError):
    pass


class Expected:
    """What a function should return for some arguments."""

    def __init__(self, function, args, exact, ulps, is_finite):
        self.args, self.exact, self.ulps = args, exact, ulps
        self.nudged = functools.cache(self._run_nudged)
        with jax.disable_jit():
            self.reference = [np.asarray(x) for x in function(*map(to_array, args))]
        self.closed = stage(function, [ShapedArray(x.shape, x.dtype) for x in args])
        self.truth = wide.evaluate(self.closed, args)
        for k, reference in enumerate(self.reference):
            if is_finite:
                lost = np.isfinite(reference) & ~np.isfinite(self.truth[k])
                _report(f"result {k}, once staged,", lost, self.truth[k], reference)
            if reference.dtype in dtypes.INEXACT:
                # With no wider float at hand, it may add its terms one by one.
                is_widest = reference.dtype in (np.float64, np.complex128)
                slack = REFERENCE_ULPS + is_widest * max(x.size for x in (*args, reference))
                self._require_close(f"result {k} of the reference", k, reference, 0, slack)

    def _run_nudged(self, number):
        rounds_alike, seed = divmod(number, NUDGED_RUNS)
        return wide.evaluate(self.closed, self.args, np.random.default_rng(seed), rounds_alike)

    def require(self, label, results):
        for k, (result, reference) in enumerate(zip(results, self.reference, strict=True)):
            result, name = np.asarray(result), f"result {k} {label}"
            if (result.shape, result.dtype) != (reference.shape, reference.dtype):
                raise Mismatch(f"{name} is {result.dtype}{result.shape}, not {reference!r}")
            if reference.dtype not in dtypes.INEXACT or (self.exact and self.exact[k]):
                tally["exact results"] += 1
                _report(name, ~_same_bits(result, reference), result, reference)
            else:
                tally["rounded results"] += 1
                self._require_close(name, k, result, TIMES_THE_REFERENCE, self.ulps)

    def _require_close(self, name, k, result, factor, ulps):
        truth, limits = self.truth[k], ml_dtypes.finfo(result.dtype)
        result, reference = (x.astype(truth.dtype) for x in (result, self.reference[k]))
        # Overflow in a narrow dtype, which float64 does not share, leaves nothing to measure.
        finite = np.isfinite(truth) & np.isfinite(reference)
        wrong_kind = _kind(truth) == _kind(reference)
        wrong_kind &= _kind(result) != _kind(truth)
        error = np.where(finite, abs(result - truth), 0)
        ulp = _largest(truth, finite) * float(limits.eps) + float(limits.smallest_subnormal)
        allowed = factor * _largest(reference - truth, finite) + ulps * ulp
        if not (wrong_kind | (error > allowed)).any():
            return
        tally["results that needed their ulps carried through"] += factor > 0
        drift, settled = 0, np.ones(truth.shape, bool)
        for run in map(self.nudged, range(2 * NUDGED_RUNS)):
            settled &= _kind(run[k]) == _kind(truth)
            drift = max(drift, _largest(run[k] - truth, finite & settled))
            wrong = settled & (wrong_kind | (error > allowed + ulps * drift))
            if not wrong.any():  # A further run could only allow more.
                return
        _report(f"{name} (which may be off by {allowed + ulps * drift:.2g})", wrong, result, truth)


def _kind(x):
    """0 for a finite number. Real NaN and the two infinities each have their own."""
    if x.dtype in dtypes.COMPLEXES:
        return np.asarray(~np.isfinite(x))
    return np.where(np.isnan(x), 2, np.where(np.isinf(x), np.sign(x), 0))


def _largest(x, where):
    return float(np.max(abs(x), where=where, initial=0))


def _same_bits(x, y):
    if x.dtype in dtypes.COMPLEXES:
        return _same_bits(x.real, y.real) & _same_bits(x.imag, y.imag)
    if x.dtype in dtypes.FLOATS:
        return (x == y) & (np.signbit(x) == np.signbit(y)) | np.isnan(x) & np.isnan(y)
    return x == y


def _report(name, wrong, result, expected):
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        count = f"{wrong.sum()} of {wrong.size} elements"
        raise Mismatch(
            f"{name} is wrong in {count}: at {at} it is {result[at]}, not {expected[at]}"
        )


def stage(function, avals):
    return ClosedJaxpr(*trace_to_jaxpr(function, avals))


def _symbolic_avals(arguments, name):
    n = sizes.dimension(name)
    return [
        ShapedArray([a if a == b else n for a, b in zip(x.shape, y.shape)], x.dtype)
        for x, y in zip(arguments(1), arguments(2))
    ]


def _compile(closed, passes, target):
    verify.unproved.clear()
    with config.enable_passes(bool(passes)), config.max_isa("avx2" if target == "avx2" else None):
        pretended = dataclasses.replace(compiler.current_target(), **TARGETS[target])
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(compiler, "current_target", lambda: pretended))
            stack.enter_context(config.fast_math(passes == "fast"))
            stack.enter_context(config.enable_checks(passes != "unchecked"))
            for module, limits in HASTY.items() if passes == "hasty" else ():
                stack.enter_context(mock.patch.multiple(f"spile._impl.{module}", **limits))
            program = compiler.compile_jaxpr(closed, "fuzz")
    if verify.unproved:
        raise Unproved(verify.unproved.popitem()[0])
    if passes != "hasty":  # Those plans waste work on purpose.
        excess = counts.excesses(closed, program)
        if max(excess) > 1:
            raise Wasteful(
                f"with passes {passes}, the plan's counts over their limits are {excess}"
            )
    rare = {"Task", "Scope", "Segment"} & {*program.step_counts}
    tally.update(f"programs with a {step}" for step in rare)
    return program


def _call_donating(function, case):
    """Through `jit`. Donated arguments are gone afterwards, and nothing else has changed."""
    args, donated = [jax.numpy.asarray(x) for x in case.args], range(0, len(case.args), 2)
    views = [np.asarray(x) for x in args]
    donating = jax.jit(function, donate_argnums=tuple(donated))
    case.require("with donation", donating(*args))
    # Results of compiled code that nothing else can see, whose memory a second call may reuse.
    private = jax.jit(lambda *xs: xs)(*case.args)
    case.require("with reused memory", donating(*private))
    tally["programs called with donation"] += 1
    for k, (x, view, before) in enumerate(zip(args, views, case.args)):
        if x.is_deleted() != (k in donated):
            raise Mismatch(f"argument {k} is {'' if x.is_deleted() else 'not '}deleted")
        _report(f"a view of argument {k}, afterwards,", ~_same_bits(view, before), view, before)


def compare(
    function, arguments, exact, passes, symbol_sizes, target, name=SYMBOL, ulps=ULPS, finite=False
):
    """Raises `Mismatch`, unless the compiled function is right with each setting of the passes.

    `name` is that of the symbolic dimension. With `finite`, staging may not turn a number to NaN.
    """
    with np.errstate(all="ignore"), config.enable_checks():
        tried = symbol_sizes or [None]
        cases = [Expected(function, arguments(n), exact, ulps, finite) for n in tried]
        avals = _symbolic_avals(arguments, name) if symbol_sizes else None
        closed = stage(function, avals) if avals else cases[0].closed
        for enabled in passes:
            if enabled == "donating":
                _call_donating(function, cases[0])
                continue
            compiled = _compile(closed, enabled, target)
            for case in cases:
                args = [to_array(x) for x in case.args]
                case.require(f"with passes {enabled}", compiled(*args))
                for k, (before, after) in enumerate(zip(case.args, map(np.asarray, args))):
                    _report(f"argument {k}, afterwards,", ~_same_bits(after, before), after, before)


def check(program):
    namespace = {}
    exec(compile(program.source(), f"<seed {program.seed}>", "exec"), namespace)
    exact = None if program.is_differentiated else [x.exact for x in program.outputs]
    with config.enable_x64(program.x64):
        function, arguments = namespace["function"], namespace["arguments"]
        settings = program.passes, program.symbol_sizes, program.target
        compare(function, arguments, exact, *settings, **dict(program.options))
