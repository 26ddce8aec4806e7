"""What passes over the rows return."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..dispatch import Array, Flag, namespace
from ..linalg.gram import AbstractGram


class NormalEquations(NamedTuple):
    """The deviance near some point: `deviance - 2 score @ step + step @ gram @ step`."""

    gram: AbstractGram
    score: Float[Array, " p"]
    deviance: Float[Array, ""]

    def change(self, step: Float[Array, " p"]) -> Float[Array, ""]:
        """In the deviance."""
        return self.gram.squared_length(step) - 2 * self.score @ step

    def shifted(self, step: Float[Array, " p"]) -> "NormalEquations":
        """The same quadratic, about a point `step` away."""
        return NormalEquations(
            self.gram, self.score - self.gram.times(step), self.deviance + self.change(step)
        )


class Counts(NamedTuple):
    """Sums over the rows of positive weight: of 1, w, log w and 1 / w."""

    n: Float[Array, ""]
    weight: Float[Array, ""]
    log_weight: Float[Array, ""]
    inverse_weight: Float[Array, ""]

    @classmethod
    def unweighted(cls, n: Float[Array, ""]) -> "Counts":
        return cls(n, n, 0 * n, n)

    @classmethod
    def evenly_weighted(cls, n: Float[Array, ""], weight: Float[Array, ""]) -> "Counts":
        return cls(n, weight, n * namespace(n, weight).log(weight / n), n * (n / weight))

    @property
    def typical_share(self) -> Float[Array, ""]:
        """The geometric mean of the weights over their mean."""
        return namespace(self).exp(self.log_weight / self.n) * self.n / self.weight

    @property
    def spread(self) -> Float[Array, ""]:
        """The mean of the weights over their harmonic mean, which is 1 if they are all alike."""
        return (self.weight / self.n) * (self.inverse_weight / self.n)

    @property
    def is_stiff(self) -> Flag:
        """Whether the weights differ so much that heavy rows could round the others away."""
        return self.spread > np.finfo(self.n.dtype).eps ** -0.4


class RowSums(NamedTuple):
    """The first pass: least squares for the response on the link scale, less the offset.

    For a Gaussian model these are sufficient statistics. For any other they give the start.

    Attributes:
        equations: About the constant curve `level`. The deviance is NaN if a row was bad.
        average: About the mean of y.
        outside: The weight of the rows outside the boundary.
        totals: Of each column of the design, unweighted, if its terms are to be centred.
    """

    equations: NormalEquations
    level: Float[Array, ""]
    average: Float[Array, ""]
    counts: Counts
    outside: Float[Array, ""] | None
    totals: Float[Array, " p"] | None = None

    def about(self, level: Float[Array, ""], one: Float[Array, " p"]) -> "RowSums":
        """The same sums about another constant. `one` holds the coefficients of the constant 1."""
        return self._replace(equations=self.equations.shifted((level - self.level) * one), level=level)
