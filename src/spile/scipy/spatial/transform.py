"""Rotations in three dimensions."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import spile.numpy as jnp
from spile import custom_jvp, random
from spile._arrays._operands import promote_inexact
from spile._impl.base.source import explain
from spile._impl.ops.elementwise import no_derivative
from spile._impl.trace.core import Value
from spile.lax._stirling import polynomial
from spile.lax.linalg._perturbation import nan_where, rounding

__all__ = ["Rotation", "Slerp"]


def _checked(name: str, x: Value, *trailing: int) -> Value:
    (x,) = promote_inexact(name, jnp.asarray(x))
    if x.shape[-len(trailing) :] != trailing:
        problem = f"{name} got an array of shape {x.shape}."
        raise ValueError(explain(problem, f"Its last axes must have the sizes {trailing}."))
    return x


def _dot(x: Value, y: Value) -> Value:
    return (x * y).sum(-1, keepdims=True)


@custom_jvp
def _length(x: Value) -> Value:
    """At zero its derivative is zero, which is right for its square, and it has no second one."""
    return jnp.sqrt(_dot(x, x))


@_length.defjvp
def _length_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    (x,), length = primals, _length(*primals)
    direction = x / jnp.where(length == 0, 1, length) + no_derivative(x, length == 0)
    return length, _dot(direction, tangents[0])


def _of_root(square: Value, even: Callable[[Value], Value], series: list[float]) -> Value:
    """`even(sqrt(square))`. Near 0, where the root has no derivative, a series in `square`."""
    is_near = square < 0.01
    near = polynomial(series, jnp.where(is_near, square, 0))
    return jnp.where(is_near, near, even(jnp.sqrt(jnp.where(is_near, 1, square))))


_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(7)]
_SINE_RATIO = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
_ARCTANGENT_RATIO = [(-1) ** k / (2 * k + 1) for k in range(10)]


@custom_jvp
def _principal_axis(m: Value) -> tuple[Value, Value]:
    """The largest eigenvalue and its vector, whose derivatives do not mind ties among the rest."""
    values, vectors = jnp.linalg.eigh(m)
    return values[-1], vectors[:, -1]


@_principal_axis.defjvp
def _principal_axis_jvp(primals: Any, tangents: Any) -> Any:
    (m,), (value, vector) = primals, _principal_axis(*primals)
    moved = tangents[0] @ vector
    shift, gap = vector @ moved, value - jnp.linalg.eigvalsh(m)[-2]
    regular = value * (jnp.eye(len(m), dtype=m.dtype) + jnp.outer(vector, vector)) - m
    turn = jnp.linalg.solve(regular, moved - shift * vector)
    return (value, vector), (shift, nan_where(gap <= rounding(m) * abs(value), turn))


def _axes(seq: str, least: int) -> list[int]:
    if not re.fullmatch(f"[xyz]{{{least},3}}|[XYZ]{{{least},3}}", seq) or re.search(r"(.)\1", seq):
        fix = f"Name {least} to 3 of 'xyz' (fixed) or of 'XYZ' (turning), no two in a row the same."
        raise ValueError(explain(f"{seq!r} is not a sequence of axes.", fix))
    return ["xyz".index(letter) for letter in seq.lower()]


class Rotation(NamedTuple):
    """One rotation or an array of them, as unit quaternions with the scalar part last."""

    quat: Value

    @classmethod
    def from_quat(cls, quat: Value) -> Rotation:
        """From quaternions of any length."""
        quat = _checked("from_quat", quat, 4)
        return cls(quat / _length(quat))

    @classmethod
    def from_rotvec(cls, rotvec: Value, degrees: bool = False) -> Rotation:
        """From axes whose lengths are the angles."""
        half = _checked("from_rotvec", rotvec, 3) * (math.pi / 360 if degrees else 0.5)
        square = _dot(half, half)
        ratio = _of_root(square, lambda angle: jnp.sin(angle) / angle, _SINE_RATIO)
        return cls(jnp.concatenate([half * ratio, _of_root(square, jnp.cos, _COSINE)], -1))

    @classmethod
    def from_mrp(cls, mrp: Value) -> Rotation:
        """From modified Rodrigues parameters: axes whose lengths are `tan(angle / 4)`."""
        mrp = _checked("from_mrp", mrp, 3)
        return cls(jnp.concatenate([2 * mrp, 1 - _dot(mrp, mrp)], -1) / (1 + _dot(mrp, mrp)))

    @classmethod
    def from_matrix(cls, matrix: Value) -> Rotation:
        """From orthogonal matrices."""
        m = _checked("from_matrix", matrix, 3, 3)
        trace, skew = jnp.linalg.trace(m)[..., None], m - m.mT
        axis = jnp.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], -1)
        # Each row of this is the quaternion times one of its own parts. The largest is the best.
        symmetric = m + m.mT + (1 - trace[..., None]) * jnp.eye(3, dtype=m.dtype)
        last = jnp.concatenate([axis, 1 + trace], -1)[..., None, :]
        rows = jnp.concatenate([jnp.concatenate([symmetric, axis[..., None]], -1), last], -2)
        best = jnp.linalg.diagonal(rows).argmax(-1)[..., None, None]
        return cls.from_quat(jnp.take_along_axis(rows, best, -2)[..., 0, :])

    @classmethod
    def from_euler(cls, seq: str, angles: Value, degrees: bool = False) -> Rotation:
        """From turns about fixed axes, such as "xyz", or about turning ones, such as "ZYX"."""
        axes = _axes(seq, 1)
        angles = _checked("from_euler", jnp.atleast_1d(jnp.asarray(angles)), len(axes))
        vectors = angles[..., None] * jnp.eye(3, dtype=angles.dtype)[axes, :]
        turns = [cls.from_rotvec(vectors[..., k, :], degrees) for k in range(len(axes))]
        return functools.reduce(operator.mul, turns if seq.isupper() else turns[::-1])

    @classmethod
    def identity(cls, num: int | None = None, dtype: Any = float) -> Rotation:
        """No rotation, once or `num` times."""
        return cls(jnp.zeros(4 if num is None else (num, 4), dtype).at[..., 3].set(1))

    @classmethod
    def random(cls, random_key: Value, num: int | None = None) -> Rotation:
        """Uniformly distributed rotations."""
        return cls.from_quat(random.normal(random_key, (4,) if num is None else (num, 4)))

    @classmethod
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """All the rotations in one array."""
        return cls(jnp.concatenate([jnp.atleast_2d(rotation.quat) for rotation in rotations]))

    @property
    def single(self) -> bool:
        """Whether this is one rotation, rather than an array."""
        return self.quat.ndim == 1

    def _rows(self) -> Value:
        if self.single:
            raise TypeError(explain("A single rotation is not a sequence.", "Use it as it is."))
        return self.quat

    def __len__(self) -> int:
        return len(self._rows())

    def __getitem__(self, indexer: Any) -> Rotation:
        return Rotation(self._rows()[indexer])

    def __mul__(self, other: Rotation) -> Rotation:  # type: ignore[override]
        """`other` first, and then this."""
        (u, a), (v, b) = (jnp.split(rotation.quat, [3], -1) for rotation in (self, other))
        return Rotation.from_quat(
            jnp.concatenate([a * v + b * u + jnp.cross(u, v), a * b - _dot(u, v)], -1)
        )

    def inv(self) -> Rotation:
        """The rotations that undo these."""
        return Rotation(jnp.concatenate([-self.quat[..., :3], self.quat[..., 3:]], -1))

    def apply(self, vectors: Value, inverse: bool = False) -> Value:
        """Rotate vectors, which broadcast against the rotations."""
        matrix = (self.inv() if inverse else self).as_matrix()
        return (matrix * _checked("apply", vectors, 3)[..., None, :]).sum(-1)

    def magnitude(self) -> Value:
        """The angles, from 0 to pi."""
        return 2 * jnp.arctan2(_length(self.quat[..., :3])[..., 0], abs(self.quat[..., 3]))

    def mean(self, weights: Value | None = None) -> Rotation:
        """The rotation whose matrix is nearest to those of all, in weighted squares."""
        quats = jnp.atleast_2d(self.quat)
        weighted = quats.T if weights is None else quats.T * _checked("mean", weights, len(quats))
        return Rotation(_principal_axis(weighted @ quats)[1])

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Value:
        """Quaternions. In a `canonical` one, the first nonzero of w, x, y and z is positive."""
        quat = jnp.roll(self.quat, 1, -1)
        if canonical:
            quat *= jnp.sign(jnp.take_along_axis(quat, (quat != 0).argmax(-1, keepdims=True), -1))
        return quat if scalar_first else jnp.roll(quat, -1, -1)

    def _shorter_way(self) -> list[Value]:
        return jnp.split(jnp.where(self.quat[..., 3:] < 0, -self.quat, self.quat), [3], -1)

    def as_rotvec(self, degrees: bool = False) -> Value:
        """The inverse of `from_rotvec`."""
        # The modified Rodrigues parameters have the length tan(angle / 4), which is at most 1.
        mrp = self.as_mrp()
        vector = 4 * mrp * _of_root(_dot(mrp, mrp), lambda t: jnp.arctan(t) / t, _ARCTANGENT_RATIO)
        return jnp.rad2deg(vector) if degrees else vector

    def as_mrp(self) -> Value:
        """The inverse of `from_mrp`."""
        vector, scalar = self._shorter_way()
        return vector / (1 + scalar)

    def as_matrix(self) -> Value:
        """Matrices that rotate column vectors."""
        vector, scalar = jnp.split(self.quat[..., None, :], [3], -1)
        identity = jnp.eye(3, dtype=self.quat.dtype)
        symmetric = (scalar * scalar - _dot(vector, vector)) * identity + 2 * vector.mT * vector
        return symmetric + 2 * scalar * jnp.cross(identity, vector)

    def as_euler(self, seq: str, degrees: bool = False) -> Value:
        """The inverse of `from_euler`. In gimbal lock the third angle is 0."""
        # Bernardes and Viollet's method.
        i, j, last = _axes(seq, 3)[:: -1 if seq.isupper() else 1]
        k = 3 - i - j
        parity = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = (
            self.quat[..., 3],
            self.quat[..., i],
            self.quat[..., j],
            parity * self.quat[..., k],
        )
        if last != i:
            a, b, c, d = a - c, b + d, c + a, d - b
        middle = 2 * jnp.arctan2(jnp.hypot(c, d), jnp.hypot(a, b))
        mean, spread = jnp.arctan2(b, a), jnp.arctan2(d, c)
        lock, sign = 8 * jnp.finfo(middle.dtype).eps, 1 if seq.isupper() else -1
        # A step out of the lock makes the outer angles jump.
        is_closed, is_open = middle <= lock, middle >= math.pi - lock
        spread = jnp.where(is_closed, sign * mean, spread)
        spread += no_derivative(c, is_closed) + no_derivative(d, is_closed)
        mean = jnp.where(is_open, sign * spread, mean)
        mean += no_derivative(a, is_open) + no_derivative(b, is_open)
        angles = [mean - spread, middle, mean + spread]
        if last != i:
            angles[1:] = middle - math.pi / 2, parity * angles[2]
        stacked = jnp.stack(angles[:: -1 if seq.isupper() else 1], -1)
        wrapped = stacked - math.tau * jnp.round(stacked / math.tau)
        return jnp.rad2deg(wrapped) if degrees else wrapped


class Slerp(NamedTuple):
    """Turns at a steady rate from each of some rotations to the next. Make one with `init`."""

    times: Value
    timedelta: Value
    rotations: Rotation
    rotvecs: Value

    @classmethod
    def init(cls, times: Value, rotations: Rotation) -> Slerp:
        """Through the rotations, at these ascending times."""
        if not isinstance(rotations, Rotation):
            raise TypeError(explain("Slerp needs a Rotation.", "Make one with Rotation.from_quat."))
        times = jnp.asarray(times, rotations.quat.dtype)
        if rotations.quat.shape[:-1] != times.shape or times.ndim != 1 or len(times) < 2:
            problem = f"Slerp got {times.shape} times for {rotations.quat.shape[:-1]} rotations."
            raise ValueError(explain(problem, "Give at least two rotations, each with a time."))
        starts, ends = Rotation(rotations.quat[:-1]), Rotation(rotations.quat[1:])
        return cls(times, jnp.diff(times), starts, (starts.inv() * ends).as_rotvec())

    def __call__(self, times: Value) -> Rotation:
        times = jnp.asarray(times, self.times.dtype)
        interval = jnp.clip(jnp.searchsorted(self.times, times) - 1, 0, len(self.timedelta) - 1)
        fraction = (times - self.times[interval]) / self.timedelta[interval]
        return self.rotations[interval] * Rotation.from_rotvec(
            self.rotvecs[interval] * fraction[..., None]
        )
