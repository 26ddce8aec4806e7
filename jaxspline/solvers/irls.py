"""Penalised iteratively reweighted least squares, with one pass over the rows for each step."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma

from ..dispatch import Array, cast, kernel, pad
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..tables import Encoded
from .active_set import Cone
from .coordinates import Coordinates, Part
from .design import Design
from .families import FAMILIES
from .moments import count_rows
from .penalties import criterion_of
from .reml import Answer, Quadratic, choose_lams, solve_penalised
from .smoothing import choose_lam, diagonalise
from .terms import Block

_MOST_STEPS = 100
# Lams that still move after this many steps are held, so that the coefficients can converge.
_MOST_CHOICES = 50


class State(NamedTuple):
    """Where a pass linearises the model.

    Attributes:
        inverse: Of the last Hessian, if the leverages are wanted.
        fresh: Linearise about the data, as a start, and not about `coef`.
        expected: Use the expected information, and not the observed.
    """

    design: Design
    coef: Array
    inverse: Array | None
    dispersion: Any
    fresh: Any
    expected: Any


class Totals(NamedTuple):
    """`vectors` is X' times the scores, the weights, ones, and the weights' slopes times the leverages."""

    gram: Array
    vectors: Array
    deviance: Array
    effective_rows: Array
    extreme_rows: Array
    counts: Array


def live_rows(real: Array, y: Array, weights: Array | None) -> tuple[Array, Array]:
    """y and w in float64, with a y that every family accepts on rows that do not count."""
    w = real.astype(float) if weights is None else weights.astype(float)
    return jnp.where(w > 0, y.astype(float), 1), w


def _chunk(
    state: State,
    real: Array,
    y: Array,
    weights: Array | None,
    offset: Array | None,
    *columns: Array,
    family: str,
) -> Totals:
    model, size, (y, w) = FAMILIES[family], state.design.size, live_rows(real, y, weights)
    strips = state.design(cast(columns, float))
    strips = strips._replace(values=jnp.where((w > 0)[None, :, None], strips.values, 0))
    eta = state.coef[0] + strips.times(state.coef) + (0 if offset is None else offset)
    about = jax.lax.cond(state.fresh, lambda: model.start(y), lambda: jnp.where(w > 0, eta, 0))
    ones = jnp.ones_like(about)
    deviance, slope = jax.jvp(lambda eta: w * model.deviance(eta, y), (about,), (ones,))
    stiffness, bend = jax.jvp(lambda eta: w * model.curvature(eta, y), (about,), (ones,))
    stiffness = jnp.where(state.expected, w * model.curvature(about, model.mean(about)), stiffness)
    away = jnp.where(w > 0, eta - about, 0)
    tilt = 0 * ones
    if state.inverse is not None:
        tilt = bend * strips.variance(state.inverse)
    vectors = jnp.stack([-slope / 2 - stiffness * away, stiffness, (w > 0) * ones, tilt], axis=1)
    shape = jnp.where(w > 0, w, 1) / state.dispersion
    rows = 2 * shape * (jnp.log(shape) - digamma(shape)) if family == "gamma" else ones
    return Totals(
        strips.gram(stiffness, size),
        strips.transposed(vectors, size).at[0].set(vectors.sum(0)),
        (deviance + away * (slope + stiffness * away)).sum(),
        (rows * (w > 0)).sum(),
        (stiffness < 1e-5 * w).sum(),
        count_rows(w, float),  # pyright: ignore[reportArgumentType]
    )


class Estimate(NamedTuple):
    """`coef` is in the design's columns, and `answer` in the coordinates."""

    coef: Array
    answer: Answer
    lams: np.ndarray
    problem: Quadratic
    converged: bool
    separated: bool


class Irls:
    """A model on checked rows, whose x is `Encoded`. A Gaussian y is measured from `center`."""

    def __init__(self, rows: Rows, blocks: Sequence[Block], family: str, center: float) -> None:
        data: Any = rows.x
        assert isinstance(data, Encoded)
        self.family, self.columns = family, (rows.y, rows.weights, rows.offset, *data.columns)
        self.design = Design.of(blocks, data.keys, len(rows.y))
        self.origin = pad(np.array([center]), self.design.size)
        self.first = self._totals(self.origin, None, 1.0, fresh=family != "gaussian")
        if not np.isfinite(self.first.gram.sum() + self.first.deviance):
            raise ValueError("The sums over the rows overflow. Rescale y, the weights or the columns.")
        self.coordinates = Coordinates.of(blocks, self.first.vectors[:, 2] / self.first.counts[0])
        self.roughness = None

    def estimate(self) -> Estimate:
        """Lams are chosen without the shapes, which then hold at those lams."""
        parts, cone = self.coordinates.parts, self.coordinates.cone()
        given = [
            getattr(part.block.penalty, "lam", None)
            for part in parts
            for _ in range(part.lams.start, part.lams.stop)
        ]
        lams = np.array([np.nan if lam is None else lam for lam in given], float)
        if cone is not None and np.isnan(lams).any():
            lams = self._iterate(lams, None).lams
        return self._iterate(lams, cone)

    def _iterate(self, given: np.ndarray, cone: Cone | None) -> Estimate:
        span, diagonals, _ = self.coordinates
        is_gaussian, choosing = self.family == "gaussian", bool(np.isnan(given).any())
        coef = step = np.zeros(span.shape[1])
        totals, lams, converged, rank = self.first, given, False, 0
        # A target df refers to the edf that is reported, which comes from the expected information.
        by_df = any(getattr(part.block.penalty, "df", None) is not None for part in self.coordinates.parts)
        for count in itertools.count():
            problem = self._problem(totals, coef)
            if choosing and count < _MOST_CHOICES and not converged and not self._is_exact(totals):
                lams = self._choose(problem, given, None if count < 2 else lams)
            penalty = lams @ diagonals
            answer = self._solve(problem, penalty, cone)
            rank = max(rank, answer.inverse.rank)
            if converged or count == _MOST_STEPS:
                break
            step, after = answer.coef - coef, problem.deviance_at(answer.coef)
            if is_gaussian and (
                count or (after > 1e-5 * problem.deviance and answer.inverse.condition < 1e6)
            ):
                problem, coef, converged = problem._replace(deviance=np.maximum(after, 0)), answer.coef, True
                break
            spare = max(totals.effective_rows - answer.edf.sum(), 1)
            dispersion = (
                1.0
                if FAMILIES[self.family].known_scale
                else max(after + penalty @ answer.coef**2, 1e-20) / spare
            )
            gain = step @ (problem.gram @ step + penalty * step)
            converged = bool(
                not is_gaussian
                and count > choosing
                and gain < (1e-5 if choosing else 1e-10) * dispersion + 1e-14 * after
            )
            # Leverages double the cost of a pass, and only fine-tune the lams.
            wants_leverages = choosing and not is_gaussian and count > 0 and not converged
            root = answer.inverse.root
            inverse = product(span, root, root.T, span.T) if wants_leverages else None
            before = problem.deviance + penalty @ coef**2 if count else np.inf
            for _ in range(40):
                totals = self._totals(
                    self.origin + span @ (coef + step), inverse, dispersion, expected=converged or by_df
                )
                if totals.deviance + penalty @ (coef + step) ** 2 < before + 1e-10 * abs(before) + 1e-12:
                    break
                step = step / 2
            coef = coef + step
        # Under separation the deviance settles while coefficients keep their pace, or rows lose all weight.
        runs_off = abs(span @ step).max() > 0.1 or answer.inverse.rank < rank  # pyright: ignore
        separated = bool(totals.extreme_rows and not is_gaussian and runs_off)
        converged = bool(converged and answer.converged and not separated)  # pyright: ignore
        return Estimate(self.origin + span @ coef, answer, lams, problem, converged, separated)  # pyright: ignore

    def _is_exact(self, totals: Totals) -> bool:
        """With no deviance left to trade against, the lams would fall for ever."""
        used_up = totals is not self.first and totals.extreme_rows > 0 and totals.deviance < 1
        return FAMILIES[self.family].known_scale and bool(used_up)

    def _totals(
        self, coef: Array, inverse: Array | None, dispersion: Any, fresh: bool = False, expected: bool = False
    ) -> Totals:
        state = State(
            self.design, coef, inverse, np.asarray(dispersion, float), np.asarray(fresh), np.asarray(expected)
        )
        return sum_rows(_chunk, state, self.columns, 128, family=self.family)

    def _problem(self, totals: Totals, coef: Array) -> Quadratic:
        span, gram = self.coordinates.span, np.array(totals.gram)
        gram[0] = gram[:, 0] = totals.vectors[:, 1]
        score, _, _, tilt = totals.vectors.T @ span
        n = totals.effective_rows * (not FAMILIES[self.family].known_scale)
        return Quadratic(
            product(span.T, gram, span),
            score,
            totals.deviance,
            coef,
            tilt,
            np.asarray(n, float),
            self.coordinates.live,
        )

    def _solve(self, problem: Quadratic, penalty: np.ndarray, cone: Cone | None) -> Answer:
        answer = solve_penalised(problem, penalty, self.roughness, cone)
        if self.roughness is None and np.isinf(answer.inverse.condition):
            self.roughness = self.coordinates.tie_breaker()
            return self._solve(problem, penalty, cone)
        return answer

    def _choose(self, problem: Quadratic, given: np.ndarray, start: np.ndarray | None) -> np.ndarray:
        lams, diagonals = given.copy(), self.coordinates.diagonals
        for part in self.coordinates.parts:
            penalty = part.block.penalty
            by_gcv = (
                len(self.coordinates.parts) == 1 and penalty is not None and criterion_of(penalty) == "gcv"
            )
            if np.isnan(lams[part.lams]).any() and (by_gcv or getattr(penalty, "df", None) is not None):
                lams[part.lams] = self._alone(problem, part)
        if not (chosen := np.isnan(lams)).any():
            return lams
        size = -(-len(lams) // 8) * 8
        log_lams = np.log(np.maximum(np.where(chosen, 1 if start is None else start, lams), 1e-300))
        scouts = np.asarray(0 if start is not None else 40 if chosen.sum() == 1 else 4)
        found = choose_lams(problem, pad(diagonals, size), pad(log_lams, size), pad(chosen, size), scouts)
        return np.where(chosen, np.exp(found[: len(lams)]), lams)

    def _alone(self, problem: Quadratic, part: Part) -> Array:
        """The lam of a model that holds only this part and the constant."""
        live = np.zeros_like(problem.live)
        live[0], live[part.own] = not part.block.is_scaled, True
        root = np.diag(np.sqrt(self.coordinates.diagonals[part.lams].sum(0)))
        rhs, squares = problem.score + problem.gram @ problem.coef, problem.deviance_at(0 * problem.coef)
        df = getattr(part.block.penalty, "df", None)
        return _lam_alone(
            problem.gram * np.outer(live, live), live, root, rhs * live, squares, self.first.counts[0], df
        )


@kernel
def product(*matrices: Array) -> Array:
    """In JAX, because the threads of NumPy's product would go on spinning while the next kernel runs."""
    return reduce(jnp.matmul, matrices)


@kernel
def _lam_alone(
    gram: Array, live: Array, root: Array, rhs: Array, squares: Array, n: Array, df: Array | None
) -> Array:
    return choose_lam(diagonalise(gram, live, root), rhs, squares, n, "gcv", df)
