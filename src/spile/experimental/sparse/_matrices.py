"""COO, CSR and CSC: plain matrices, with no batch axes and no dense ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from spile import numpy as jnp
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile.experimental.sparse._bcoo import BCOO
from spile.experimental.sparse._bcsr import BCSR, bcsr_fromdense
from spile.experimental.sparse._format import JAXSparse
from spile.experimental.sparse._products import bcoo_dot_general


def _in_range(indices: Value, size: int) -> Value:
    """These formats pad with zeros at index 0, which other libraries accept too."""
    return jnp.where(indices < size, indices, 0)


class _Matrix(JAXSparse):
    def __init__(self, args: Sequence[Value], *, shape: Sequence[int]) -> None:
        super().__init__(args, shape=shape)
        if self.ndim != 2 or self.data.ndim != 1:
            problem = f"{type(self).__name__} is a matrix with a vector of values, and got {self}."
            raise ValueError(explain(problem, "Use BCOO for other ranks."))

    def to_bcoo(self) -> BCOO:
        """The same entries as a BCOO."""
        raise NotImplementedError

    def todense(self) -> Value:
        """The same elements as an ordinary array."""
        return self.to_bcoo().todense()

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        """The transpose, which shares this matrix's arrays."""
        return self if axes is not None and tuple(axes) == (0, 1) else self._transposed()

    def _transposed(self) -> _Matrix:
        raise NotImplementedError


class COO(_Matrix):
    """A matrix as three vectors: `data`, `row` and `col`."""

    row: Value
    col: Value
    _leaves = ("data", "row", "col")
    _static = ("shape", "_rows_sorted", "_cols_sorted")

    def __init__(
        self,
        args: tuple[Value, Value, Value],
        *,
        shape: tuple[int, int],
        rows_sorted: bool = False,
        cols_sorted: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)
        self._rows_sorted, self._cols_sorted = rows_sorted, cols_sorted

    @classmethod
    def fromdense(cls, mat: Value, *, nse: int | None = None, index_dtype: Any = np.int32) -> COO:
        """The first `nse` elements that are not zero. Under `jit`, `nse` must be given."""
        return cls._from_sorted(BCOO.fromdense(mat, nse=nse, index_dtype=index_dtype))

    @classmethod
    def _from_sorted(cls, mat: BCOO) -> Self:
        row, col = (_in_range(mat.indices[:, k], mat.shape[k]) for k in (0, -1))
        return cls((mat.data, row, col), shape=mat.shape, rows_sorted=True)

    def to_bcoo(self) -> BCOO:
        """The same entries as a BCOO."""
        return BCOO((self.data, jnp.stack([self.row, self.col], -1)), shape=self.shape)

    def _transposed(self) -> COO:
        flags = {"rows_sorted": self._cols_sorted, "cols_sorted": self._rows_sorted}
        return COO((self.data, self.col, self.row), shape=self.shape[::-1], **flags)


class CSR(_Matrix):
    """A matrix as `data`, the columns `indices`, and `indptr`, where each row begins."""

    indices: Value
    indptr: Value
    _leaves = ("data", "indices", "indptr")

    @classmethod
    def fromdense(cls, mat: Value, *, nse: int | None = None, index_dtype: Any = np.int32) -> CSR:
        """The first `nse` elements that are not zero. Under `jit`, `nse` must be given."""
        made = bcsr_fromdense(mat, nse=nse, index_dtype=index_dtype)
        return cls(
            (made.data, _in_range(made.indices, made.shape[1]), made.indptr), shape=made.shape
        )

    def _to_bcsr(self) -> BCSR:
        return BCSR((self.data, self.indices, self.indptr), shape=self.shape)

    def to_bcoo(self) -> BCOO:
        """The same entries as a BCOO."""
        return self._to_bcsr().to_bcoo()

    def _transposed(self) -> CSC:
        return CSC(self.tree_flatten()[0], shape=self.shape[::-1])


class CSC(_Matrix):
    """A matrix as `data`, the rows `indices`, and `indptr`, where each column begins."""

    indices: Value
    indptr: Value
    _leaves = ("data", "indices", "indptr")

    @classmethod
    def fromdense(cls, mat: Value, *, nse: int | None = None, index_dtype: Any = np.int32) -> CSC:
        """The first `nse` elements that are not zero. Under `jit`, `nse` must be given."""
        return CSR.fromdense(jnp.asarray(mat).T, nse=nse, index_dtype=index_dtype).T

    def to_bcoo(self) -> BCOO:
        """The same entries as a BCOO."""
        return self.T.to_bcoo().T

    def _transposed(self) -> CSR:
        return CSR(self.tree_flatten()[0], shape=self.shape[::-1])


def dot_general(lhs: Any, rhs: Any, *, dimension_numbers: Any, **params: Any) -> Any:
    """The product of any two formats. A compressed matrix is read as it lies."""
    operands, summed = [lhs, rhs], list(dimension_numbers[0])
    for k, x in enumerate(operands):
        if isinstance(x, CSC) and len(summed[k]) == 1 and not dimension_numbers[1][k]:
            x, summed[k] = x.T, (1 - summed[k][0],)
        if isinstance(x, _Matrix):
            operands[k] = x._to_bcsr() if isinstance(x, CSR) else x.to_bcoo()
    return bcoo_dot_general(*operands, dimension_numbers=(summed, dimension_numbers[1]), **params)


def _product(mat: _Matrix, x: Value, transpose: bool, ndim: int) -> Value:
    if jnp.ndim(x) != ndim:
        problem = f"The dense operand must have {ndim} axes, and has the shape {jnp.shape(x)}."
        raise ValueError(explain(problem, "Use the operator @, which takes any."))
    return dot_general(mat, x, dimension_numbers=(((1 - transpose,), (0,)), ((), ())))


def coo_fromdense(mat: Value, *, nse: int | None = None, index_dtype: Any = np.int32) -> COO:
    """The same as `COO.fromdense`."""
    return COO.fromdense(mat, nse=nse, index_dtype=index_dtype)


def csr_fromdense(mat: Value, *, nse: int | None = None, index_dtype: Any = np.int32) -> CSR:
    """The same as `CSR.fromdense`."""
    return CSR.fromdense(mat, nse=nse, index_dtype=index_dtype)


def coo_todense(mat: COO) -> Value:
    """The same elements as an ordinary array."""
    return mat.todense()


def csr_todense(mat: CSR) -> Value:
    """The same elements as an ordinary array."""
    return mat.todense()


def coo_matvec(mat: COO, v: Value, transpose: bool = False) -> Value:
    """The product of the matrix, or of its transpose, with a vector."""
    return _product(mat, v, transpose, 1)


def csr_matvec(mat: CSR, v: Value, transpose: bool = False) -> Value:
    """The product of the matrix, or of its transpose, with a vector."""
    return _product(mat, v, transpose, 1)


def coo_matmat(mat: COO, B: Value, *, transpose: bool = False) -> Value:
    """The product of the matrix, or of its transpose, with a dense matrix."""
    return _product(mat, B, transpose, 2)


def csr_matmat(mat: CSR, B: Value, *, transpose: bool = False) -> Value:
    """The product of the matrix, or of its transpose, with a dense matrix."""
    return _product(mat, B, transpose, 2)
