"""The work of the runtime's routines, and the longest chain in it.

Each formula follows the way in which its file in native/runtime divides the work, and repeats the
sizes of its blocks. They count multiply-adds of a large matrix product, so all that is slower is
weighted. No result depends on them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from spile._impl.model.machine import TRANSCENDENTAL_COST, Cost, Machine, serial

_MOVE = 32  # An element of a large array is copied, or multiplied by one of a vector.
_PANEL = 6  # How much slower than a product a narrow panel is factored.
_CHUNK = 1 << 20  # Small tasks are handed out together, about this much at a time.


def _shared(work: float, tasks: float) -> Cost:
    return Cost(work, work / max(min(tasks, work / _CHUNK), 1))


def _in_turn(*stages: Cost) -> Cost:
    return sum(stages, Cost())


def _batched(count: int, each: Cost) -> Cost:
    return Cost(count * each.work, max(each.span, min(count * each.work, _CHUNK)))


def _in_lanes(batch: int, operations: float) -> Cost:
    """A vector operation, with its loads, takes as long as about 64 multiply-adds."""
    groups = math.ceil(batch / 16)
    return _shared(groups * 64 * operations, groups)


def _elimination(m: int, n: int) -> float:
    """The sum of the areas that are left after each step."""
    rank = min(m, n)
    return m * n * rank - (m + n) * rank**2 / 2 + rank**3 / 3


def _heights(m: int, n: int) -> float:
    return min(m, n) * (m - min(m, n) / 2)


def _lu(m: int, n: int) -> Cost:
    panels = _heights(m, n) * _PANEL * 64 / 2
    work = _elimination(m, n) + panels + _MOVE * (3 * m * n + 2 * _heights(m, n))
    return Cost(work, min(work, panels + min(m, n) * 256 * (2 * 64 + 3 * _MOVE)))


def _qr(m: int, n: int) -> Cost:
    block, strip = (32, 64) if min(m, n) < 512 else (64, 128)
    panels = _heights(m, n) * (_PANEL * block / 2 + 2 * _MOVE)
    work = 3 * _elimination(m, n) + panels + _MOVE * m * n
    return Cost(
        work, min(work, max(panels + 3 * block * _heights(m, n), 3 * strip * _heights(m, n)))
    )


def _reflect(m: int, n: int, columns: int) -> Cost:
    return _shared(3 * _heights(m, n) * columns, columns / (64 if columns < 512 else 128))


def _reduce(m: int, n: int, share: float) -> Cost:
    """To two diagonals. Each step reads this share of what is left, in up to 16 pieces."""
    products, rest = _MOVE * share * _elimination(m, n), 16 * _MOVE * share * _heights(m, n) * 4
    return Cost(products + rest, products / min(max(m * n * share / 2**16, 1), 16) + rest)


def _conquer(n: int, sides: int) -> Cost:
    """Without vectors on any side, the values are found by one chain of rotations."""
    if not sides:
        return Cost(1500 * n**2, 1500 * n**2)
    return _shared(sides * n**2 * (n + 2500), n / 192)


def _eigh(n: int, has_vectors: int) -> Cost:
    return _in_turn(_reduce(n, n, 0.5), _conquer(n, has_vectors), _reflect(n, n, n * has_vectors))


def _svd(m: int, n: int, columns: int) -> Cost:
    if m > n and m >= n * 11 // 6:
        return _in_turn(_qr(m, n), _svd(n, n, min(columns, n)), _reflect(m, n, columns))
    back = _reflect(m, n, columns), _reflect(n, n, min(columns, n))
    return _in_turn(_reduce(m, n, 1), _conquer(n, 2 * bool(columns)), *back)


def _factorise(kind: int, method: int, batch: int, m: int, n: int, *options: int) -> Cost:
    rank, is_real = min(m, n), kind < 2
    volume = m * n * rank
    first, second = (*options, 0, 0)[:2]
    # For each method in abi.h: the vector operations per unit of volume with a matrix in each lane,
    # the order from which it is blocked, and its cost then. None stands for a way that it lacks.
    ways: list[tuple[float | None, int | None, Callable[[], Cost]]] = [
        (1, 128, lambda: _lu(m, n)),
        (None, None, lambda: _qr(m, n)) if first else (1, 64, lambda: _qr(m, n)),
        (1, 64, lambda: _reflect(m, n, n)),
        (6, 96 if second else None, lambda: _eigh(n, first)),
        (15, 96 if is_real else None, lambda: _svd(max(m, n), rank, max(first, second))),
    ]
    if method >= len(ways):  # eig and schur iterate, and a tridiagonal solve is linear.
        work = 1000 * m * n if method == 9 else volume * (300 if method < 7 else _MOVE)
        return _batched(batch, Cost(work + 50_000, work + 50_000))
    in_lanes, order, blocked = ways[method]
    if in_lanes and is_real and batch >= 16 and m * n <= 56**2:
        return _in_lanes(batch, in_lanes * (volume + 10 * m * n))
    cost = blocked()
    is_blocked = order and rank >= 32 and volume >= order**3
    span = cost.span if is_blocked else cost.work
    return _batched(batch, Cost(cost.work + 50_000, span + 50_000))


def _cholesky(kind: int, batch: int, n: int) -> Cost:
    if kind < 2 and batch >= 16 and n <= 80:
        return _in_lanes(batch, n**2 * (n / 6 + 10))
    work = n**3 / 6 + n**2 * (96 + _MOVE) + 20_000
    return _batched(batch, Cost(work, min(work, n * 96 * (n / 2 + 96 * _PANEL) + 20_000)))


def _triangular_solve(kind: int, batch: int, m: int, n: int, left: int, *_: int) -> Cost:
    order, width = (m, n) if left else (n, m)
    if kind < 2 and batch >= 16 and width < 32 and order <= 48:
        return _in_lanes(batch, order * (order * (width / 2 + 5) + 10 * width))
    return _batched(batch, _shared(order * (order + 100) * (width + _MOVE) / 2, width / 128))


def _fft(real_bytes: int, outer: int, length: int, inner: int, kind: int) -> Cost:
    """A long signal is folded into a square, so that threads can take 64 bytes of its columns."""
    n, signals, lanes = length / (1 + (kind >= 2)), outer * inner, 64 / real_bytes
    work = signals * n * (math.log2(n + 1) + 6) * 3 * real_bytes
    return _shared(work, signals / lanes * (math.sqrt(n) if n > 8192 or signals < 8 else 1))


def _argsort(key_bytes: int, rows: int, length: int) -> Cost:
    work = length * min(10 * length, 250 * key_bytes)
    if length < 1 << 16:
        return _batched(rows, Cost(work, work))
    dealing = _shared(work / 2, min(length / 2**14, 256))
    buckets = min(length / 2**12, 1024)
    samples = 16 * buckets * work / length / 2
    return _batched(rows, _in_turn(Cost(samples, samples), dealing, _shared(work / 2, buckets / 2)))


def _gemm(vector_bytes: int, m: int, n: int, k: int, *rest: int) -> Cost:
    """Tiles are halved down to a few hundred rows and columns, or fewer if the tasks are few."""
    batch = math.prod(rest[9::4])
    tiles = max(math.ceil(m / 384) * math.ceil(n / 256), 4)
    share = 0.5 + 96 / m if rest[6] == 2 else 1  # Of a symmetric result, little over a triangle.
    return _shared(share * batch * m * n * k, min(batch * tiles, max(batch * tiles / 4, 64)))


def _scatter_add(value_bytes: int, rows: int, width: int, count: int) -> Cost:
    dealing = _shared(5 * _MOVE * count, min(count, max(rows * width, 2**20)) / 2**15)
    buckets = min(rows, max(rows * width / 2**16, 64))
    return _in_turn(dealing, _shared(_MOVE * (count * (3 + width) + rows * width), buckets))


_FORMULAS: dict[str, Callable[..., Cost]] = {
    "gemm": _gemm,
    "factorise": _factorise,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "fft": _fft,
    "argsort": _argsort,
    "scatter_add": _scatter_add,
}


def routine_cost(machine: Machine, name: str, parameters: Sequence[int], elements: int) -> Cost:
    """`elements` counts those of the operands, for a routine that has no formula."""
    if name not in _FORMULAS:
        return serial(machine.call + TRANSCENDENTAL_COST * elements)
    cost = _FORMULAS[name](*parameters)
    # What deals out elements one by one gains nothing from wider vectors.
    per_cycle = machine.row_piece if name in ("argsort", "scatter_add") else machine.lanes()
    cycles = machine.call + cost.work / per_cycle
    return Cost(cycles, cycles / max(cost.work / max(cost.span, 1), 1))
