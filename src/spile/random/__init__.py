"""Random keys, and samplers whose streams equal those of JAX."""

from spile.random._continuous import bits, exponential, gumbel, normal, truncated_normal, uniform
from spile.random._discrete import bernoulli, categorical, choice, permutation, randint
from spile.random._keys import (
    PRNGKey,
    clone,
    fold_in,
    key,
    key_data,
    key_impl,
    split,
    wrap_key_data,
)

__all__ = [
    "PRNGKey",
    "bernoulli",
    "bits",
    "categorical",
    "choice",
    "clone",
    "exponential",
    "fold_in",
    "gumbel",
    "key",
    "key_data",
    "key_impl",
    "normal",
    "permutation",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
    "wrap_key_data",
]
