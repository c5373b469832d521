"""From a jaxpr to a StableHLO module. What that cannot say is a custom call, `spile.<name>`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spile._impl.backends.stablehlo import arithmetic
from spile._impl.backends.stablehlo.builder import Builder, Region, Tensor, array, held_dtype
from spile._impl.backends.stablehlo.decompose import DECOMPOSITIONS, cumulate_by_scan
from spile._impl.base import dtypes
from spile._impl.base.source import describe
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.dimensions import dimensions_of, solve
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Literal, Operand
from spile._impl.loops.steps import identity
from spile._impl.ops.control.sized import run_on_host, sized_call_p
from spile._impl.ops.placement import memory_kind_of
from spile._impl.passes.pipeline import expand
from spile._impl.trace.core import using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.staging import trace_to_jaxpr

_KEPT = frozenset({"device_put", "cholesky", "triangular_solve", "conv_general_dilated"})


def to_stablehlo(closed: ClosedJaxpr, name: str, debug_info: bool = False) -> str:
    """The function `main` takes the arguments in order. A key is a pair of uint32s, as in JAX."""
    return Emitter(debug_info).module(closed, name)


def outside(aval: ShapedArray) -> tuple[Any, dtypes.DType]:
    return (
        ((*aval.shape, 2), dtypes.uint32) if aval.dtype == dtypes.key else (aval.shape, aval.dtype)
    )


def _quoted(text: str) -> str:
    plain = set(range(32, 127)) - set(b'"\\')
    data = text.encode(errors="replace")
    return '"' + "".join(chr(x) if x in plain else f"\\{x:02X}" for x in data) + '"'


def _numbers(kind: str, **fields: Any) -> str:
    texts = [f"{key} = {x if type(x) is int else list(x)}" for key, x in fields.items()]
    return f"#stablehlo.{kind}<{', '.join(texts)}>"


def _precision(pair: Any) -> str:
    names = [p.name for p in pair] if pair else ["DEFAULT"] * 2
    return f"[{', '.join(f'#stablehlo<precision {name}>' for name in names)}]"


class Emitter(Builder):
    """A method `_name(eqn, like, *operands, **params)` lowers the primitive of that name."""

    def __init__(self, debug_info: bool) -> None:
        super().__init__()
        self._debug_info, self._default_memory_only = debug_info, True

    def module(self, closed: ClosedJaxpr, name: str, aliases: dict[int, int] | None = None) -> str:
        """`aliases` leads from an argument to the result that may take over its buffer."""
        parameters = [self.new(*outside(aval)) for aval in closed.in_avals]
        self.find_dimensions(closed.in_avals, parameters)
        pairs = zip(parameters, closed.in_avals, strict=True)
        args = [self.bitcast(x, aval.shape, aval.dtype) for x, aval in pairs]
        with using_trace(eager_trace):
            pairs = zip(self.run(expand(closed, _KEPT), args), closed.out_avals, strict=True)
        results = [self.bitcast(x, *outside(aval)) for x, aval in pairs]
        self.suffix = ""
        self.many("func.return", results, [])
        notes = {k: f" {{tf.aliasing_output = {j} : i32}}" for k, j in (aliases or {}).items()}
        signature = ", ".join(
            f"{x.name}: {x.type}{notes.get(k, '')}" for k, x in enumerate(parameters)
        )
        head = f"func.func public @main({signature}) -> ({', '.join(x.type for x in results)}) {{"
        lines = [f"  {head}", *[f"    {line}" for line in self.lines], "  }"]
        return "\n".join([f"module @jit_{re.sub(r'[^A-Za-z0-9_]', '_', name)} {{", *lines, "}\n"])

    def bitcast(self, x: Tensor, shape: Any, dtype: dtypes.DType) -> Tensor:
        like = ShapedArray(shape, held_dtype(dtype))
        return x if x.dtype == like.dtype else self.one("bitcast_convert", [x], like)

    def find_dimensions(self, avals: Sequence[ShapedArray], parameters: Sequence[Tensor]) -> None:
        solve(avals, avals)
        while len(self.dimensions) < len(dimensions_of(avals)):
            for x, aval in zip(parameters, avals, strict=True):
                for axis, size in enumerate(aval.shape):
                    self._learn(x, axis, size)

    def _learn(self, x: Tensor, axis: int, size: sizes.Size) -> None:
        unknown = list(sizes.variables(size) - self.dimensions.keys())
        factor = size.terms.get((unknown[0],), 0) if len(unknown) == 1 else 0
        rest = size - factor * sizes.Poly({(unknown[0],): 1}) if factor else size
        if factor and unknown[0] not in sizes.variables(rest):
            given = self.one(
                "get_dimension_size", [x], ShapedArray((), dtypes.int32), dimension=axis
            )
            difference = self.one("subtract", [given, self.size(rest)])
            self.dimensions[unknown[0]] = self.one("divide", [difference, self.size(factor)])

    def run(self, closed: ClosedJaxpr, args: Sequence[Tensor]) -> list[Tensor]:
        jaxpr, constants = closed.jaxpr, [self.constant(x._value, x.dtype) for x in closed.consts]
        inputs = zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True)
        env: dict[Operand, Tensor] = dict(inputs)

        def read(x: Operand) -> Tensor:
            return self.constant(x.val._value, x.aval.dtype) if isinstance(x, Literal) else env[x]

        for eqn in jaxpr.eqns:
            if self._debug_info and eqn.location:
                self.suffix = f" loc({_quoted(eqn.scope + describe(eqn.location))})"
            results = self._equation(eqn, [read(x) for x in eqn.invars])
            env.update(
                zip(eqn.outvars, results if type(results) is list else [results], strict=True)
            )
        return [read(x) for x in jaxpr.outvars]

    def _inline(self, function: Callable[..., Any], eqn: Equation, operands: list[Tensor]) -> Any:
        traced = ClosedJaxpr(*trace_to_jaxpr(function, [x.aval for x in eqn.invars]))
        return self.run(expand(traced, _KEPT), operands)

    def _equation(self, eqn: Equation, operands: list[Tensor]) -> Any:
        primitive, types = eqn.primitive, [var.aval for var in eqn.outvars]
        name = primitive.name if primitive.result_type or primitive.reduction else ""
        if name in DECOMPOSITIONS:
            return self._inline(
                functools.partial(DECOMPOSITIONS[name], **eqn.params), eqn, operands
            )
        if primitive is sized_call_p:
            return self._inline(functools.partial(run_on_host, **eqn.params), eqn, operands)
        if primitive.elementwise:
            whole = [self.broadcast(x, types[0].shape, range(len(x.shape))) for x in operands]
            return arithmetic.apply(self, name, whole, types[0])
        name = "reduce" if primitive.reduction else "cumulate" if primitive.cumulation else name
        if name in _LOWERED:
            lower = getattr(self, f"_{name}")
            return lower(eqn, types[0] if types else None, *operands, **eqn.params)
        return self.custom_call(eqn, operands)

    def custom_call(self, eqn: Equation, operands: Sequence[Tensor]) -> list[Tensor]:
        effect = str(bool(eqn.effects) or not eqn.primitive.speculable).lower()
        target, types = _quoted(f"spile.{eqn.primitive.name}"), [var.aval for var in eqn.outvars]
        return self.many(
            "custom_call", operands, types, call_target_name=target, has_side_effect=effect
        )

    def _combiner(self, name: str, dtype: dtypes.DType) -> Region:
        scalar = ShapedArray((), dtype)
        return [scalar] * 2, lambda x, y: [
            y if name == "set" else arithmetic.apply(self, name, [x, y], x)
        ]

    # Views

    def _broadcast_in_dim(self, _: Any, like: Any, x: Tensor, **params: Any) -> Tensor:
        return self.broadcast(x, like.shape, params["broadcast_dimensions"])

    def _transpose(self, _: Any, like: Any, x: Tensor, *, permutation: Any) -> Tensor:
        like = x._replace(shape=tuple(x.shape[axis] for axis in permutation))
        return self.one("transpose", [x], like, permutation=array(permutation))

    def _reshape(self, _: Any, like: Any, x: Tensor, **params: Any) -> Tensor:
        return self.reshape(x, like.shape)

    def _dimension_value(self, _: Any, like: Any, *, size: Any, dtype: Any) -> Tensor:
        return self.convert(self.size(size), dtype)

    def _iota(self, _: Any, like: Any, *, dimension: int, **params: Any) -> Tensor:
        counting = like if like.dtype in dtypes.INTEGERS else like.update(dtype=dtypes.int32)
        return self.convert(self.iota(counting, dimension), like.dtype)

    def _slice(self, _: Any, like: Any, x: Tensor, **params: Any) -> Tensor:
        bounds = {key: params[key] for key in ("start_indices", "limit_indices", "strides")}
        return self.with_sizes("slice", [x], like, **bounds)

    def _rev(self, _: Any, like: Any, x: Tensor, *, dimensions: Any) -> Tensor:
        return self.one("reverse", [x], dimensions=array(dimensions))

    def _concatenate(self, _: Any, like: Any, *parts: Tensor, dimension: int) -> Tensor:
        return self.concatenate(parts, dimension)

    def _pad(self, _: Any, like: Any, x: Tensor, value: Tensor, *, padding_config: Any) -> Tensor:
        keys = ("edge_padding_low", "edge_padding_high", "interior_padding")
        amounts = {key: [axis[k] for axis in padding_config] for k, key in enumerate(keys)}
        return self.with_sizes("pad", [x, value], like, **amounts)

    # Indexing

    def _starts(
        self, starts: Sequence[Tensor], limits: Sequence[Any]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each window's starts along a last axis, as given and clamped, and if they agree."""
        given, clamped, valid = [], [], self.full(True, starts[0]._replace(dtype=dtypes.bool_))
        for start, limit in zip(starts, limits, strict=True):
            start = self.convert(start, dtypes.int64)
            high = self.broadcast(self.convert(self.size(limit), dtypes.int64), start.shape, ())
            inside = self.one("clamp", [self.full(0, start), start, high])
            valid = self.one("and", [valid, self.compare("eq", start, inside)])
            given.append(self.reshape(start, (*start.shape, 1)))
            clamped.append(self.reshape(inside, (*start.shape, 1)))
        last = len(starts[0].shape)
        return self.concatenate(given, last), self.concatenate(clamped, last), valid

    def _gather(self, _: Any, like: Any, x: Tensor, *starts: Tensor, **params: Any) -> Tensor:
        axes, window, rank = params["axes"], params["sizes"], len(starts[0].shape)
        _, indices, valid = self._starts(starts, [x.shape[a] - window[a] for a in axes])
        offsets = range(rank, like.ndim)
        numbers = _numbers(
            "gather", offset_dims=offsets, start_index_map=axes, index_vector_dim=rank
        )
        if sizes.is_static(*window):
            found = self.one(
                "gather", [x, indices], like, dimension_numbers=numbers, slice_sizes=array(window)
            )
        else:
            found = self.one(
                "dynamic_gather", [x, indices, self.vector(window)], like, dimension_numbers=numbers
            )
        if params["mode"] == "clip":
            return found
        valid = self.broadcast(valid, like.shape, range(rank))
        return self.select(valid, found, self.full(params["fill_value"], found))

    def _scatter(
        self, _: Any, like: Any, x: Tensor, updates: Tensor, *starts: Tensor, **params: Any
    ) -> Tensor:
        axes, rank = params["axes"], len(starts[0].shape)
        given, clamped, _ = self._starts(
            starts, [x.shape[a] - updates.shape[rank + a] for a in axes]
        )
        numbers = _numbers(
            "scatter",
            update_window_dims=range(rank, len(updates.shape)),
            scatter_dims_to_operand_dims=axes,
            index_vector_dim=rank,
        )
        operands = [x, clamped if params["mode"] == "clip" else given, updates]
        combiner = self._combiner(params["combine"], x.dtype)
        return self.one("scatter", operands, regions=[combiner], scatter_dimension_numbers=numbers)

    def _argsort(self, _: Any, like: Any, keys: Tensor) -> Tensor:
        operands = [keys, self.iota(like, like.ndim - 1)]
        types = [ShapedArray((), x.dtype) for x in operands for _ in range(2)]
        order: Region = types, lambda x, y, *_: [self.compare("lt", x, y)]
        return self.many(
            "sort", operands, operands, [order], dimension=like.ndim - 1, is_stable="true"
        )[1]

    # Sums and products

    def _reduce(self, eqn: Equation, like: Any, x: Tensor, *, axes: Any) -> Tensor:
        name = eqn.primitive.reduction
        operands, combiner = (
            [x, self.constant(identity(name, x.dtype), x.dtype)],
            self._combiner(name, x.dtype),
        )
        return self.one("reduce", operands, like, regions=[combiner], dimensions=array(axes))

    def _cumulate(self, eqn: Equation, like: Any, x: Tensor, *, axis: int, reverse: bool) -> Any:
        name, length = eqn.primitive.cumulation, x.shape[axis]
        start = identity(name, x.dtype)
        if not sizes.is_static(length):
            return self._inline(lambda x: cumulate_by_scan(name, start, x, axis, reverse), eqn, [x])
        if length == 0:
            return x
        window, padding = np.ones(like.ndim, int), np.zeros((like.ndim, 2), int)
        window[axis], padding[axis, int(reverse)] = length, length - 1
        return self.one(
            "reduce_window",
            [x, self.constant(start, x.dtype)],
            regions=[self._combiner(name, x.dtype)],
            window_dimensions=array(window),
            padding=f"dense<{padding.tolist()}> : tensor<{like.ndim}x2xi64>",
        )

    def _dot_general(self, _: Any, like: Any, x: Tensor, y: Tensor, **params: Any) -> Tensor:
        fields = {
            f"{side}_{role}_dimensions": axes
            for role, pair in zip(
                ("contracting", "batching"), params["dimension_numbers"], strict=True
            )
            for side, axes in zip(("lhs", "rhs"), pair, strict=True)
        }
        precision = _precision(params["precision"])
        numbers = _numbers("dot", **fields)
        return self.one(
            "dot_general", [x, y], like, dot_dimension_numbers=numbers, precision_config=precision
        )

    def _conv_general_dilated(
        self, eqn: Equation, like: Any, lhs: Tensor, rhs: Tensor, **params: Any
    ) -> Any:
        """Our groups are a first axis, and StableHLO's the major part of the channels."""
        rank, extents = like.ndim - 3, (*lhs.shape, *rhs.shape, *like.shape)
        is_fixed = sizes.is_static(*extents, *sum(params["padding"], ())) and 0 not in extents
        if not (is_fixed and rank and like.dtype in dtypes.FLOATS - dtypes.FLOAT8S):
            return self._inline(lambda *xs: [eqn.primitive.expand(*xs, **params)], eqn, [lhs, rhs])
        groups, last = like.shape[0], like.ndim - 1

        def merged(x: Tensor) -> Tensor:
            x = self._transpose(eqn, None, x, permutation=(*range(1, last), 0, last))
            return self.reshape(x, (*x.shape[:-2], groups * x.shape[-1]))

        space = ", ".join(map(str, range(rank)))
        out = self.one(
            "convolution",
            [merged(lhs), merged(rhs)],
            like.update((*like.shape[1:-1], groups * like.shape[-1])),
            dimension_numbers=f"#stablehlo.conv<[b, {space}, f]x[{space}, i, o]->[b, {space}, f]>",
            padding=f"dense<{np.array(params['padding']).tolist()}> : tensor<{rank}x2xi64>",
            feature_group_count=groups,
            batch_group_count=1,
            precision_config=_precision(params["precision"]),
            **{
                key: array(params[key])
                for key in ("window_strides", "lhs_dilation", "rhs_dilation")
            },
        )
        out = self.reshape(out, (*like.shape[1:-1], groups, like.shape[-1]))
        return self._transpose(eqn, None, out, permutation=(last - 1, *range(last - 1), last))

    def _cholesky(self, _: Any, like: Any, a: Tensor) -> Tensor:
        wide = self.convert(a, dtypes.float32 if a.dtype in dtypes.SHORT_FLOATS else a.dtype)
        factor = self.convert(self.one("cholesky", [wide], lower="true"), a.dtype)
        row, column = (self.iota(like.update(dtype=dtypes.int32), like.ndim - k) for k in (2, 1))
        return self.select(self.compare("ge", row, column), factor, self.full(0, a))

    def _triangular_solve(self, _: Any, like: Any, a: Tensor, b: Tensor, **params: Any) -> Tensor:
        if params["conjugate_a"]:
            a = arithmetic.apply(self, "conj", [a], a)
        flags = {key: str(params[key]).lower() for key in ("left_side", "lower", "unit_diagonal")}
        kind = f"#stablehlo<transpose {'' if params['transpose_a'] else 'NO_'}TRANSPOSE>"
        wide = [
            self.convert(x, dtypes.float32 if x.dtype in dtypes.SHORT_FLOATS else x.dtype)
            for x in (a, b)
        ]
        return self.convert(
            self.one("triangular_solve", wide, wide[1], transpose_a=kind, **flags), b.dtype
        )

    def _fft(
        self, eqn: Equation, like: Any, x: Tensor, *, kind: Any, length: Any, behind: int
    ) -> Tensor:
        if not sizes.is_static(length):
            return self.one("custom_call", [x], like, call_target_name='"spile.fft"')
        if 0 in like.shape:
            return self.full(0, like)
        order = list(range(like.ndim))
        order[-1], order[-1 - behind] = order[-1 - behind], order[-1]
        moved = self._transpose(eqn, None, x, permutation=order) if behind else x
        options = {"fft_type": f"#stablehlo<fft_type {kind.name}>", "fft_length": array([length])}
        result = self.one("fft", [moved], moved if behind else like, **options)
        return self._transpose(eqn, None, result, permutation=order) if behind else result

    # Control and placement

    def _cond(self, eqn: Equation, _: Any, index: Tensor, *args: Tensor, branches: Any) -> Any:
        regions: list[Region] = [((), functools.partial(self.run, x, args)) for x in branches]
        return self.many(
            "case", [self.convert(index, dtypes.int32)], [v.aval for v in eqn.outvars], regions
        )

    def _while(self, eqn: Equation, _: Any, *args: Tensor, **params: Any) -> Any:
        first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = args[last:]
        test: Region = carry, lambda *xs: self.run(params["cond_jaxpr"], args[:first] + xs)
        body: Region = carry, lambda *xs: self.run(params["body_jaxpr"], args[first:last] + xs)
        return self.many("while", carry, carry, [test, body])

    def _optimization_barrier(self, eqn: Equation, _: Any, *args: Tensor) -> Any:
        return self.many("optimization_barrier", args, args)

    def _device_put(self, _: Any, like: Any, x: Tensor, *, target: Any, source: Any) -> Tensor:
        kind = memory_kind_of(target) or "device"
        if kind == "device" and self._default_memory_only:
            return x
        self._default_memory_only = False
        place: dict[str, Any] = {
            "mhlo.frontend_attributes": f"{{_xla_buffer_placement = {_quoted(kind)}}}"
        }
        return self.one(
            "custom_call",
            [x],
            call_target_name='"annotate_device_placement"',
            has_side_effect="true",
            **place,
        )


_LOWERED = frozenset(
    """broadcast_in_dim transpose reshape dimension_value iota slice rev concatenate pad gather
    scatter argsort reduce cumulate dot_general conv_general_dilated cholesky triangular_solve fft
    cond while optimization_barrier device_put""".split()
)
