"""Elementwise functions, products and Fourier transforms."""

# mypy: allow-untyped-defs

from __future__ import annotations

from spile._arrays._operands import broadcast_shapes
from spile._impl.api.protocol.custom_rules import spell_as_custom_jvp
from spile._impl.base import dtypes
from spile._impl.ir.avals import get_aval
from spile._impl.ops import elementwise, fft, transcendental
from spile._impl.ops.compare import select_n_p
from spile._impl.ops.convert import convert_element_type_p
from spile._impl.ops.convolution import conv_general_dilated_p, merge_into, split_axis
from spile._impl.ops.dot import dot_general_p, mixed_product
from spile._impl.ops.elementwise import conj_p, mul_p, round_p
from spile._impl.trace.basic import broadcast_to, move_axis
from spile._impl.trace.dialect import accepts, has_hints, spelling_of, spells
from spile.lax import _arithmetic, _composites, _convolution, _products, _special
from spile.lax._arithmetic import RoundingMethod


def _has_unprinted_hint(primitive, name):
    has_hints(primitive, **{name: None})
    primitive.unprinted = [name]


for _name in "cbrt cos exp exp2 expm1 log log1p logistic rsqrt sin sqrt tan tanh".split():
    _has_unprinted_hint(getattr(transcendental, f"{_name}_p"), "accuracy")
_has_unprinted_hint(convert_element_type_p, "sharding")
spell_as_custom_jvp(transcendental.logaddexp_p)
spell_as_custom_jvp(elementwise.undefined_p)
spells(_special.ndtr_p)(_special.ndtr_by_erfc)

_has_unprinted_hint(mul_p, "out_dtype")
accepts(mul_p, "out_dtype")(_arithmetic.mul)

round_p.translate = lambda count: {"rounding_method": RoundingMethod.TO_NEAREST_EVEN}
accepts(round_p, "rounding_method")(_arithmetic.round)
spelling_of(_arithmetic.round_away)(
    lambda x: round_p.bind(x, rounding_method=RoundingMethod.AWAY_FROM_ZERO)
)

spells(conj_p)(lambda x: conj_p.bind(x, input_dtype=get_aval(x).dtype))


@accepts(conj_p, "input_dtype")
def _conj(x, *, input_dtype):
    return elementwise.conj(x)


def _needs_whole_operands(primitive, may_be_scalar):
    """JAX's primitive does not broadcast, but for scalars in the positions `may_be_scalar`."""

    @spells(primitive)
    def broadcast(*args):
        shapes = [get_aval(x).shape for x in args]
        whole = broadcast_shapes(*shapes)
        wanted = [x if not x and i in may_be_scalar else whole for i, x in enumerate(shapes)]
        return (
            NotImplemented if shapes == wanted else primitive.bind(*map(broadcast_to, args, wanted))
        )


_needs_whole_operands(select_n_p, [0])
_needs_whole_operands(elementwise.clamp_p, [0, 2])

spells(_special.betainc_p)(_composites.regularized_incomplete_beta_p.bind)
spelling_of(_arithmetic.high_half)(_composites.mulhi_p.bind)
spelling_of(_arithmetic.narrowed)(_composites.reduce_precision_p.bind)

has_hints(dot_general_p, out_sharding=None)
accepts(dot_general_p, "out_sharding")(_products.dot_general)


@spelling_of(mixed_product)
def _product_of_any_dtypes(lhs, rhs, *, preferred_element_type, **params):
    if preferred_element_type is None:
        types = [(x.dtype, x.weak_type) for x in map(get_aval, (lhs, rhs))]
        preferred_element_type, _ = dtypes.promote(*types)
    return dot_general_p.bind(
        lhs, rhs, preferred_element_type=preferred_element_type, out_sharding=None, **params
    )


accepts(conv_general_dilated_p, "dimension_numbers")(_convolution.conv_general_dilated)
spelling_of(_convolution.convolved)(conv_general_dilated_p.bind)


@spells(conv_general_dilated_p)
def _convolution_of_groups(lhs, rhs, *, precision, **geometry):
    groups, *_, outputs = get_aval(rhs).shape
    last = get_aval(rhs).ndim - 2
    features_last = (0, last, *range(1, last))
    kernel = (last, last - 1, *range(last - 1))
    out = _convolution.conv_general_dilated(
        merge_into(lhs, 0, last),
        merge_into(rhs, 0, last),
        dimension_numbers=_convolution.ConvDimensionNumbers(features_last, kernel, features_last),
        feature_group_count=groups,
        precision=precision,
        **geometry,
    )
    return move_axis(split_axis(out, last, groups, outputs), last, 0)


accepts(fft.fft_p, "fft_type")(fft.fft)
spelling_of(fft.transformed)(fft.fft_p.bind)


@spells(fft.fft_p)
def _transform_of_one_axis(x, *, kind, length, behind):
    last = get_aval(x).ndim - 1
    out = fft.fft_p.bind(move_axis(x, last - behind, last), fft_type=kind, fft_lengths=(length,))
    return move_axis(out, last, last - behind)
