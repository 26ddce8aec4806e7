"""Design matrices that are never formed: how rows are read, and how their sums become X'WX.

A design has two halves. Its `reader` goes into the compiled passes over rows, and so is padded to a few
sizes. The rest is algebra on columns, at their true size.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Float

from ..bases._frames import BSplineFrame, FormulaFrame, Frame
from ..dispatch import Array, namespace, pad
from ..kernels.sums import Extraction, Spans, Sums
from ..linalg.gram import DenseGram
from ..trees import Node
from .strips import StripReader


class Located(Protocol):
    """A chunk of rows of X."""

    def times(self, table: Any, /) -> Float[Array, " n"]:
        """X times the coefficients that `tabulate` was given."""
        ...

    def variance(self, table: Any, /) -> Float[Array, " n"]:
        """The diagonal of X C X', for the C that `tabulate_covariance` was given."""
        ...

    def sums(self, weight: Array, vectors: list[Array], deviance: Array, /) -> Any:
        """What `assemble` needs. The sums of several chunks add."""
        ...


class Assembled(NamedTuple):
    """X'WX, X' times each vector, and the total deviance."""

    gram: DenseGram
    vectors: Float[Array, "p vectors"]
    deviance: Float[Array, ""]


class AbstractDesign(Node):
    """`reader` takes a chunk of the columns, and gives `Located` rows."""

    reader: eqx.AbstractVar[Any]

    @property
    @abstractmethod
    def row_width(self) -> int:
        """About how many values a pass holds for each row."""

    @abstractmethod
    def tabulate(self, coef: Float[Array, " p"]) -> Array: ...

    @abstractmethod
    def tabulate_covariance(self, covariance: Float[Array, "p p"]) -> Array: ...

    @abstractmethod
    def assemble(self, sums: Any, size: int) -> Assembled: ...

    def weight_outside(self, sums: Any) -> Array | None:
        """That of the rows outside the boundary, if the sums tell."""
        return None


@final
class SpanDesign(AbstractDesign):
    """One curve of B-splines, from a few Bernstein sums on each knot span."""

    reader: Spans
    extraction: Extraction
    band: int | None = eqx.field(static=True)

    @classmethod
    def of(cls, frame: BSplineFrame, rows: int, tails: bool = True) -> "SpanDesign":
        """Without `tails`, which take a while to find, every row must lie inside the boundary."""
        return cls(frame.spans(rows), frame.extraction(tails=tails), frame.degree + 1)

    @property
    def row_width(self) -> int:
        return 16

    def tabulate(self, coef: Array) -> Array:
        return pad(self.extraction.polynomials(coef), len(self.reader.left))

    def tabulate_covariance(self, covariance: Array) -> Array:
        return pad(self.extraction.variances(covariance), len(self.reader.left))

    def assemble(self, sums: Sums, size: int) -> Assembled:
        gram, vectors = self.extraction.assemble(sums, size)
        return Assembled(DenseGram(gram, self.band), vectors, sums.response[:, -1].sum())

    def weight_outside(self, sums: Sums) -> Array:
        totals = namespace(sums, self).asarray(sums.design)[:, 0]
        return totals[0] + totals[self.reader.search.count]


class _DenseRows(NamedTuple):
    matrix: Float[Array, "n p"]

    def times(self, coef: Array) -> Array:
        return self.matrix @ coef

    def variance(self, covariance: Array) -> Array:
        return (self.matrix @ covariance * self.matrix).sum(1)

    def sums(self, weight: Array, vectors: list[Array], deviance: Array) -> tuple[Array, Array, Array]:
        # A formula may overflow on a row that does not count.
        matrix = jnp.where((weight == 0)[:, None] & ~jnp.isfinite(self.matrix), 0, self.matrix)
        return (matrix.T * weight[None]) @ matrix, matrix.T @ jnp.stack(vectors, axis=1), deviance.sum()


class _DenseReader(Node):
    frame: FormulaFrame

    def __call__(self, columns: Sequence[Array]) -> _DenseRows:
        return _DenseRows(self.frame.formula.columns(columns[0], 0))


@final
class DenseDesign(AbstractDesign):
    """One curve of functions that have no local support."""

    reader: _DenseReader

    @property
    def row_width(self) -> int:
        return self.reader.frame.size

    def tabulate(self, coef: Array) -> Array:
        return coef

    def tabulate_covariance(self, covariance: Array) -> Array:
        return covariance

    def assemble(self, sums: tuple[Array, Array, Array], size: int) -> Assembled:
        gram, vectors, deviance = sums
        return Assembled(DenseGram(gram), vectors, deviance)


@final
class StripDesign(AbstractDesign):
    """A constant and several terms, from products between strips of columns."""

    reader: StripReader

    @property
    def row_width(self) -> int:
        return 128

    def tabulate(self, coef: Array) -> Array:
        return pad(coef, self.reader.size)

    def tabulate_covariance(self, covariance: Array) -> Array:
        return pad(covariance, self.reader.size, self.reader.size)

    def assemble(self, sums: tuple[Array, Array, Array], size: int) -> Assembled:
        gram, vectors, deviance = sums
        return Assembled(DenseGram(gram[:size, :size]), vectors[:size], deviance)


def curve_design(frame: Frame, rows: int, tails: bool = True) -> AbstractDesign:
    if isinstance(frame, BSplineFrame):
        return SpanDesign.of(frame, rows, tails)
    assert isinstance(frame, FormulaFrame)
    return DenseDesign(_DenseReader(frame))
