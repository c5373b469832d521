"""Kernel density estimates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import spile.numpy as jnp
from spile import random, tree_util
from spile._arrays._operands import promote_inexact
from spile._impl.base.source import explain
from spile._impl.ops.arguments import as_shape
from spile._impl.trace.core import Value
from spile.scipy import linalg, special

_FIELDS = ("neff", "dataset", "weights", "covariance", "inv_cov")


@tree_util.register_pytree_node_class
class gaussian_kde:
    """A mixture of normal distributions, one at each column of `dataset`.

    Their covariance is that of the data times the square of a bandwidth. `bw_method` is that
    number, a function from the estimate to it, "scott" or "silverman".
    """

    def __init__(self, dataset: Value, bw_method: Any = None, weights: Value | None = None) -> None:
        (self.dataset,) = promote_inexact("gaussian_kde", jnp.atleast_2d(dataset))
        weights = jnp.ones(self.n) if weights is None else jnp.asarray(weights)
        if self.dataset.size <= 1 or weights.shape != (self.n,) or jnp.iscomplexobj(self.dataset):
            problem = f"gaussian_kde got data of {self.dataset.aval} and weights of {weights.aval}."
            raise ValueError(explain(problem, "Pass several real points, with one weight each."))
        self.weights = (weights / weights.sum()).astype(self.dataset.dtype)
        self.neff = 1 / jnp.square(self.weights).sum()
        centred = self.dataset - self.dataset @ self.weights[:, None]
        spread = (centred * self.weights) @ centred.T / (1 - 1 / self.neff)
        self.covariance = spread * self._bandwidth(bw_method) ** 2
        self.inv_cov = jnp.linalg.inv(self.covariance)

    def _bandwidth(self, method: Any) -> Value:
        if callable(method):
            return method(self)
        if method is not None and not isinstance(method, str):
            return method
        if method not in (None, "scott", "silverman"):
            fix = "Use 'scott', 'silverman', a number or a function."
            raise ValueError(explain(f"bw_method cannot be {method!r}.", fix))
        count = self.neff * (self.d + 2) / 4 if method == "silverman" else self.neff
        return count ** (-1 / (self.d + 4))

    def tree_flatten(self) -> tuple[tuple[Value, ...], None]:
        return tuple(getattr(self, name) for name in _FIELDS), None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Sequence[Value]) -> gaussian_kde:
        estimate = object.__new__(cls)
        vars(estimate).update(zip(_FIELDS, children, strict=True))
        return estimate

    @property
    def d(self) -> int:
        """How many dimensions the data have."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """How many points the data have."""
        return self.dataset.shape[1]

    def _log_mixture(self, points: Value, covariance: Value) -> Value:
        points = jnp.atleast_2d(points)
        points = points.T if points.shape == (1, self.d) else points
        if len(points) != self.d:
            problem = f"The points have dimension {len(points)}, and the data {self.d}."
            raise ValueError(explain(problem, "Pass one point in each column."))
        factor = jnp.linalg.cholesky(covariance)
        x, centres = (
            linalg.solve_triangular(factor, p, lower=True) for p in (points, self.dataset)
        )
        squares = jnp.square(x[:, :, None] - centres[:, None]).sum(0)
        log_volume = jnp.log(factor.diagonal()).sum() + self.d * math.log(math.tau) / 2
        return special.logsumexp(-squares / 2, -1, self.weights) - log_volume

    def logpdf(self, x: Value) -> Value:
        """The logarithm of the density at each column of `x`."""
        return self._log_mixture(x, self.covariance)

    def pdf(self, x: Value) -> Value:
        """The density at each column of `x`."""
        return jnp.exp(self.logpdf(x))

    def evaluate(self, points: Value) -> Value:
        """The same as `pdf`."""
        return self.pdf(points)

    __call__ = evaluate

    def integrate_gaussian(self, mean: Value, cov: Value) -> Value:
        """The integral of the estimate times a normal density."""
        return jnp.exp(self._log_mixture(jnp.reshape(mean, (-1, 1)), self.covariance + cov))[0]

    def integrate_kde(self, other: gaussian_kde) -> Value:
        """The integral of the product of two estimates."""
        overlaps = self._log_mixture(other.dataset, self.covariance + other.covariance)
        return jnp.exp(overlaps) @ other.weights

    def integrate_box_1d(self, low: Value, high: Value) -> Value:
        """The probability of an interval, for data of one dimension."""
        if self.d != 1:
            raise ValueError(explain("integrate_box_1d only handles 1D data.", "Sample instead."))
        a, b = ((x - self.dataset[0]) / jnp.sqrt(self.covariance[0]) for x in (low, high))
        # Mirrored into the lower tail, where the distribution function keeps its digits.
        a, b = jnp.where(a > 0, -b, a), jnp.where(a > 0, -a, b)
        return self.weights @ (special.ndtr(b) - special.ndtr(a))

    def resample(self, key: Value, shape: Sequence[int] = ()) -> Value:
        """Random points from the estimate, in an array of shape `(d, *shape)`."""
        shape, dtype, (for_centres, for_noise) = (
            as_shape(shape),
            self.dataset.dtype,
            random.split(key),
        )
        chosen = random.choice(for_centres, self.n, shape, p=self.weights)
        origin = jnp.zeros(self.d, dtype)
        noise = random.multivariate_normal(for_noise, origin, self.covariance, shape, dtype)
        return self.dataset[:, chosen] + jnp.moveaxis(noise, -1, 0)
