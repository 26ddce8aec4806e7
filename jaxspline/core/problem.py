"""A model on its rows, and the quadratic problem that each step solves."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..dispatch import Array, Flag, namespace
from ..linalg.gram import AbstractGram, FactoredGram, Inverse
from ..model.criteria import AbstractCriterion
from ..model.model import Model
from .coordinates import Coordinates
from .equations import NormalEquations, RowSums
from .passes import Data, Expanded, Linearisation, expand, factored_gram


class WorkingProblem(NamedTuple):
    """The deviance near `beta`, in the coordinates. The last three fields are as in `Expanded`."""

    beta: Float[Array, " q"]
    equations: NormalEquations
    log_det_gradient: Float[Array, " q"]
    effective_rows: Float[Array, ""]
    extreme_rows: Float[Array, ""]

    def deviance_at(self, beta: Float[Array, " q"]) -> Float[Array, ""]:
        return self.equations.deviance + self.equations.change(beta - self.beta)

    def moved_to(self, beta: Float[Array, " q"]) -> "WorkingProblem":
        """The same quadratic, about another point."""
        return self._replace(beta=beta, equations=self.equations.shifted(beta - self.beta))

    def restricted(self, index: np.ndarray) -> "WorkingProblem":
        """With every coefficient but these held at zero."""
        is_kept = np.isin(np.arange(len(self.beta)), index)
        gram, score, deviance = self.moved_to(namespace(self.beta).where(is_kept, self.beta, 0)).equations
        return self._replace(
            beta=self.beta[index],
            equations=NormalEquations(gram.block(index), score[index], deviance),
            log_det_gradient=self.log_det_gradient[index],
        )


class Choice(NamedTuple):
    """A part whose lams a criterion chooses. `alone` indexes its coordinates and the constant."""

    criterion: AbstractCriterion
    lams: slice
    alone: np.ndarray


class Problem(NamedTuple):
    """The curve is `sums.level` plus the design times the lifted coordinates.

    Attributes:
        data: None if only the sums are left, which is enough for a Gaussian model.
        usual_weight: The IRLS weight of a row at the mean of y.
    """

    model: Model
    data: Data | None
    sums: RowSums
    coordinates: Coordinates
    usual_weight: Float[Array, ""]

    @classmethod
    def of(cls, model: Model, data: Data | None, sums: RowSums) -> "Problem":
        likelihood = model.likelihood
        if model.is_floored:
            sums = sums.about(0 * sums.level, model.one)
        mean = likelihood.initial_mean(sums.average, sums.average)
        usual_weight = likelihood.link.slope(mean) ** 2 / likelihood.variance(mean)
        return cls(model, data, sums, Coordinates.of(model, sums), usual_weight)

    @property
    def choices(self) -> list[Choice]:
        model = self.model
        found = []
        for part, own, lams in zip(model.parts, model.coefficients, model.lams, strict=True):
            if part.roughness is not None and part.roughness.criterion is not None:
                constant = [0] if part.centred_over else []
                alone = np.array([*constant, *range(own.start, own.stop)])
                found.append(Choice(part.roughness.criterion, lams, alone))
        return found

    @property
    def given_lam(self) -> Float[Array, " k"]:
        """With 1 for each lam that is to be chosen."""
        xp = namespace(self.sums.level)
        lams = [
            1.0 if part.roughness.lam is None else part.roughness.lam
            for part in self.model.parts
            if part.roughness is not None
            for _ in range(part.n_lams)
        ]
        return xp.asarray(lams, self.sums.level.dtype)

    @property
    def needs_leverages(self) -> bool:
        """REML feels the coefficients through the IRLS weights too."""
        is_quadratic = self.model.likelihood.is_quadratic
        return not is_quadratic and any(choice.criterion.is_joint for choice in self.choices)

    @property
    def deviance_floor(self) -> Float[Array, ""]:
        """Below this, a deviance is rounding. It sends noise-free data to the simplest curve that fits."""
        info = np.finfo(self.sums.level.dtype)
        squares = self.sums.equations.deviance
        rounding = self.sums.counts.weight * (4 * info.eps * self.sums.level) ** 2
        return self.usual_weight * (info.eps**1.5 * squares + rounding) + 1e6 * info.tiny

    def pilot(self) -> WorkingProblem:
        """From the first pass. It is exact for a Gaussian model, and otherwise a start."""
        gram, score, deviance = self.sums.equations
        score = self.coordinates.vector(score)
        if self.model.likelihood.is_quadratic:
            equations = NormalEquations(self.coordinates.first_gram(gram), score, deviance)
        else:
            weight = self.usual_weight
            equations = NormalEquations(
                self.coordinates.gram(gram).scaled(weight), score * weight, deviance * weight
            )
        zeros = namespace(self.sums.level).zeros_like(equations.score)
        return WorkingProblem(zeros, equations, zeros, self.sums.counts.n, 0 * self.sums.counts.n)

    def expand(
        self,
        beta: Float[Array, " q"],
        dispersion: Float[Array, ""],
        root: Float[Array, "q q"] | None = None,
        wants_leverages: Flag = np.False_,
        is_last: bool = False,
    ) -> tuple[WorkingProblem, Expanded]:
        """One pass over the rows. `root` is that of the inverse Hessian, for the leverages."""
        assert self.data is not None
        coordinates = self.coordinates
        covariance = None
        if root is not None and self.needs_leverages:
            lifted = coordinates.lift(root)
            covariance = lifted @ lifted.T
        # A target df refers to the edf that is reported, which comes from the expected information.
        by_df = any(choice.criterion.target_df is not None for choice in self.choices)
        about = Linearisation(
            self.sums.level,
            coordinates.lift(beta),
            dispersion,
            self.usual_weight,
            covariance,
            wants_leverages,
            np.bool_(is_last or by_df),
            np.bool_(is_last),
        )
        expanded = expand(self.model, self.data, about)
        gram, score, deviance = expanded.equations
        is_factored = isinstance(self.sums.equations.gram, FactoredGram)
        if is_factored and not self.model.likelihood.is_quadratic and np.isfinite(deviance):
            gram = factored_gram(self.model, self.data, about)
        equations = NormalEquations(coordinates.gram(gram), coordinates.vector(score), deviance)
        gradient = coordinates.vector(expanded.log_det_gradient)
        return WorkingProblem(
            beta, equations, gradient, expanded.effective_rows, expanded.extreme_rows
        ), expanded

    def roughness(self) -> Float[Array, "r q"]:
        """A root of what picks among equally good fits."""
        assert self.model.tie_breaker is not None
        root = self.model.tie_breaker()
        return root if self.coordinates.transform is None else root @ self.coordinates.transform

    def inverse(self, gram: AbstractGram, lam: Float[Array, " k"]) -> Inverse:
        """Of the penalised Hessian."""
        roughness = None if self.model.tie_breaker is None else self.roughness
        return gram.inverse(self.coordinates.penalty(lam), roughness)

    def hessian(self, gram: AbstractGram, lam: Float[Array, " k"]) -> Float[Array, "q q"]:
        """The penalised Hessian as a matrix, to take derivatives of."""
        xp = namespace(self.sums.level)
        penalty = xp.tensordot(lam, self.coordinates.penalty_matrices(self.model), 1)
        return gram.matrix + penalty + xp.diag(self.coordinates.padding)
