"""The Gram matrix X'WX, its factorisations with a diagonal penalty added, and the one policy on rank.

Columns are first scaled to a unit diagonal, so that no decision depends on units (van der Sluis, 1969,
"Condition numbers and equilibration of matrices"). A direction is then undetermined if its eigenvalue is
below the `noise` that rounding leaves in the matrix.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self, final

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int

from ..control import seldom
from ..dispatch import Array, namespace, stop_gradient
from ..kernels.banded import inverse_root
from ..trees import Node, replace
from . import lapack

# A column whose diagonal is under this many eps^2 of the largest holds only rows that rounding put there.
_EMPTY_COLUMN = 1000
# A triangle with a squared pivot under this many times the noise is taken to be singular.
_DOUBTFUL_PIVOT = 1000


class Inverse(NamedTuple):
    """A generalised inverse, as `root @ root.T`.

    Attributes:
        null: The directions that the matrix says nothing about, in the units of `root`, among zero columns.
        condition: Roughly the condition number at unit diagonal. Infinite if the rank is in doubt.
    """

    root: Float[Array, "p p"]
    null: Float[Array, "p p"]
    rank: Int[Array, ""]
    condition: Float[Array, ""]


class AbstractGram(Node):
    """A symmetric positive semidefinite matrix. No factorisation of it has a derivative."""

    @property
    @abstractmethod
    def matrix(self) -> Float[Array, "p p"]: ...

    @property
    @abstractmethod
    def diagonal(self) -> Float[Array, " p"]: ...

    @property
    @abstractmethod
    def noise(self) -> float:
        """The eigenvalue, at unit diagonal, that rounding can reach."""

    @abstractmethod
    def times(self, vector: Float[Array, " p"]) -> Float[Array, " p"]: ...

    @abstractmethod
    def sandwich(self, columns: Float[Array, "p q"]) -> Self:
        """The Gram matrix of `X @ columns`."""

    @abstractmethod
    def block(self, columns: slice | np.ndarray) -> Self:
        """The Gram matrix of some of the columns."""

    @abstractmethod
    def scaled(self, factor: Float[Array, ""]) -> Self: ...

    @abstractmethod
    def _triangle(self, scale: Float[Array, " p"], added: Float[Array, " p"]) -> Float[Array, "p p"]:
        """The upper Cholesky factor of the matrix of scaled columns, with `added` on its diagonal."""

    @abstractmethod
    def _eigen(self, scale: Float[Array, " p"], added: Float[Array, " p"]) -> tuple[Array, ...]:
        """The eigenvalues and eigenvectors of the same matrix."""

    def squared_length(self, vector: Float[Array, " p"]) -> Float[Array, ""]:
        return vector @ self.times(vector)

    @property
    def has_data(self) -> Bool[Array, " p"]:
        diagonal = self.diagonal
        return diagonal > _EMPTY_COLUMN * np.finfo(diagonal.dtype).eps ** 2 * diagonal.max()

    def root(self, penalty: Array | float = 0.0) -> Float[Array, "p p"]:
        """An invertible upper triangle U with U'U the penalised matrix, up to `noise` if that is singular."""
        xp = namespace(self, penalty)
        scale, is_live = self._equilibrate(penalty)
        exact = self._triangle(scale * self.has_data, penalty * scale**2 + ~is_live)
        is_doubtful = ~(xp.diagonal(exact) ** 2 > _DOUBTFUL_PIVOT * self.noise).all()
        upper = seldom(is_doubtful, lambda: self._lifted_triangle(scale, is_live, penalty), exact)
        weight = xp.where(is_live, 1, 10 * np.finfo(scale.dtype).eps)
        return stop_gradient(upper * (weight / scale)[None])

    def lifted_inverse(self, penalty: Array) -> tuple[Float[Array, "p p"], Float[Array, ""]]:
        """A root of the inverse, and the log determinant, lifted so that both are smooth in the penalty."""
        xp = namespace(self, penalty)
        scale, is_live = self._equilibrate(penalty)
        upper = self._lifted_triangle(scale, is_live, penalty)
        log_det = 2 * (xp.log(abs(xp.diagonal(upper)) / scale) * is_live).sum()
        return stop_gradient(lapack.invert_upper(upper) * (scale * is_live)[:, None]), stop_gradient(log_det)

    def inverse(self, penalty: Array | float = 0.0, roughness: Callable[[], Array] | None = None) -> Inverse:
        """Of the penalised matrix. If that is singular, the inverse that gives the least `roughness`.

        With no `roughness`, a singular matrix gets an infinite condition, and a root that means nothing.
        """
        xp = namespace(self, penalty)
        scale = self._equilibrate(penalty)[0]
        kept = scale * self.has_data
        added = stop_gradient(penalty * scale**2)
        root = self._inverse_triangle(kept, added)
        condition = (root**2).sum(1).max()
        condition = xp.where(condition * len(root) ** 0.5 < 0.1 / self.noise, condition, xp.inf)
        inverse = Inverse(
            root * scale[:, None], xp.zeros_like(root), xp.asarray(len(root), "int32"), condition
        )
        if roughness is None:
            return inverse
        needed = xp.isinf(condition) & xp.isfinite(scale.sum())
        return seldom(
            needed, lambda: self._smoothest(scale, kept, added, stop_gradient(roughness())), inverse
        )

    def _equilibrate(self, penalty: Array | float) -> tuple[Float[Array, " p"], Bool[Array, " p"]]:
        """The scale of each column, and which columns the data or the penalty touch."""
        xp = namespace(self, penalty)
        diagonal = stop_gradient(self.diagonal * self.has_data + penalty)
        is_live = diagonal > 0
        typical = xp.where(is_live.any(), diagonal.max(), 1)
        return xp.where(is_live, diagonal, typical) ** -0.5, is_live

    def _lifted_triangle(self, scale: Array, is_live: Array, penalty: Array | float) -> Array:
        lift = self.noise * self.diagonal * self.has_data
        return self._triangle(scale * self.has_data, (penalty + lift) * scale**2 + ~is_live)

    def _inverse_triangle(self, scale: Array, added: Array) -> Array:
        return lapack.invert_upper(self._triangle(scale, added))

    def _smoothest(self, scale: Array, kept: Array, added: Array, roughness: Array) -> Inverse:
        xp = namespace(self, added)
        values, vectors = self._eigen(kept, added)
        is_determined = values > self.noise
        vectors = vectors * scale[:, None]
        variances = is_determined / xp.where(is_determined, values, 1)
        root = vectors * xp.sqrt(variances)[None]
        null = vectors * ~is_determined[None]
        # Move each solution along the null space to its least roughness. A ridge settles what is still free.
        sizes = xp.linalg.norm(abs(roughness) @ abs(null), axis=0)
        ridge = xp.diag(xp.where(sizes > 0, np.finfo(sizes.dtype).eps ** 0.7 * sizes, 1))
        upper = lapack.triangle(xp.block([[roughness @ null, roughness @ root], [ridge, 0 * ridge]]))
        size = len(values)
        root = root - null @ lapack.solve_upper(upper[:size, :size], upper[:size, size:])
        return Inverse(root, null, is_determined.sum(dtype="int32"), variances.max())


@final
class DenseGram(AbstractGram):
    """The matrix itself.

    Attributes:
        band: How many diagonals, from the main one up, are not zero; None if all may be.
    """

    entries: Float[Array, "p p"]
    band: int | None = eqx.field(static=True, default=None)

    @property
    def matrix(self) -> Array:
        return self.entries

    @property
    def diagonal(self) -> Array:
        return self.entries.diagonal()

    @property
    def noise(self) -> float:
        # Sums over many tied rows round in one direction, so this is well above eps.
        return float(np.finfo(self.entries.dtype).eps) ** 0.7

    def times(self, vector: Array) -> Array:
        return self.entries @ vector

    def sandwich(self, columns: Array) -> "DenseGram":
        return DenseGram(columns.T @ self.entries @ columns)

    def block(self, columns: slice | np.ndarray) -> "DenseGram":
        return DenseGram(self.entries[columns][:, columns])

    def scaled(self, factor: Array) -> Self:
        return replace(self, entries=self.entries * factor)

    def _unit(self, scale: Array, added: Array) -> Array:
        return stop_gradient(self.entries * scale[:, None] * scale[None] + namespace(self, added).diag(added))

    def _triangle(self, scale: Array, added: Array) -> Array:
        return lapack.cholesky(self._unit(scale, added))

    def _inverse_triangle(self, scale: Array, added: Array) -> Array:
        if self.band == 1:
            xp = namespace(self, added)
            diagonal = stop_gradient(self.diagonal * scale**2 + added)
            return xp.diag(xp.where(diagonal > 0, diagonal, xp.nan) ** -0.5)
        if self.band and namespace(self, added) is not np:
            return inverse_root(self._unit(scale, added), self.band)
        return lapack.invert_upper(self._triangle(scale, added))

    def _eigen(self, scale: Array, added: Array) -> tuple[Array, ...]:
        return lapack.eigh(self._unit(scale, added))


@final
class FactoredGram(AbstractGram):
    """The matrix as F'F, for a factor F from a QR decomposition of the rows. It keeps twice the digits."""

    factor: Float[Array, "n p"]

    @property
    def matrix(self) -> Array:
        return self.factor.T @ self.factor

    @property
    def diagonal(self) -> Array:
        return (self.factor**2).sum(0)

    @property
    def noise(self) -> float:
        return float(np.finfo(self.factor.dtype).eps) ** 1.6

    def times(self, vector: Array) -> Array:
        return (self.factor @ vector) @ self.factor

    def squared_length(self, vector: Array) -> Array:
        return ((self.factor @ vector) ** 2).sum()

    def sandwich(self, columns: Array) -> "FactoredGram":
        return FactoredGram(self.factor @ columns)

    def block(self, columns: slice | np.ndarray) -> "FactoredGram":
        return FactoredGram(self.factor[:, columns])

    def scaled(self, factor: Array) -> "FactoredGram":
        return FactoredGram(self.factor * factor**0.5)

    def _stacked(self, scale: Array, added: Array) -> Array:
        xp = namespace(self, added)
        return xp.concatenate([self.factor * scale[None], xp.diag(xp.sqrt(added))])

    def _triangle(self, scale: Array, added: Array) -> Array:
        return lapack.triangle(self._stacked(scale, added))

    def _eigen(self, scale: Array, added: Array) -> tuple[Array, ...]:
        singular, rows = lapack.right_singular(self._stacked(scale, added))
        return singular**2, rows.T
