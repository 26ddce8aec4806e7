"""The search for smoothing parameters on one working problem.

One lam gets a global search, in coordinates where each trial costs only a step a column. Several get Newton's
method on REML, as in Wood (2011).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..control import iterate, select
from ..dispatch import Array, Flag, namespace
from ..linalg import lapack
from ..linalg.minimise import minimise
from ..linalg.spectral import diagonalise
from ..model.criteria import REML, Profile
from .problem import Choice, Problem, WorkingProblem

# How far log lam may go past the point at which the last direction is half shrunk, or the first.
MARGIN = 18.0
_GRID = 112
_MOST_STEPS = 100
_LONGEST_STEP = 4.0
# Newton's method takes its last step untested once it is this short: for a final answer, and within IRLS.
_FINAL_STEP = 1e-3
_INTERIM_STEP = 0.3
# A term that keeps less than this many penalised df, and whose score decays as 1 / lam, has its optimum at
# infinity. Under that decay a Newton step is 1.
_NEARLY_FLAT = 0.3
_DECAY_STEP = 0.75
# The subtraction that gives a deviance from sums loses about this many eps of them.
_SUBTRACTION = 64


class Smoothing(NamedTuple):
    """Lams, and how their search ended.

    Attributes:
        is_interior: False for a lam that is given, or that is as good as zero or infinity.
        reached_df: For each lam with a target df, the edf that it gives.
    """

    lam: Float[Array, " k"]
    is_interior: Bool[Array, " k"]
    reached_df: Float[Array, " k"]
    converged: Flag

    @classmethod
    def given(cls, lam: Float[Array, " k"]) -> "Smoothing":
        xp = namespace(lam)
        return cls(lam, xp.zeros(len(lam), bool), xp.zeros_like(lam), xp.asarray(True))


def first_lams(problem: Problem, pilot: WorkingProblem) -> Smoothing:
    """Where Newton's method starts."""
    xp = namespace(pilot.beta)
    start = Smoothing.given(problem.given_lam)
    if not _uses_newton(problem):
        return start
    if len(problem.model.parts) == 1 and len(start.lam) == 1:
        return _search_alone(problem, pilot, problem.choices[0], start, is_pilot=True)
    # As in mgcv, each term starts about half shrunk, so both find the same one of several optima.
    search = _Newton.of(problem, pilot, start.lam)
    turning, acts = _turning_points(pilot.equations.gram.diagonal, problem.coordinates.diagonals)
    ordered = xp.sort(xp.where(acts, turning, xp.inf), axis=1)
    median = xp.take_along_axis(ordered, acts.sum(1, keepdims=True) // 2, axis=1)[:, 0]
    return start._replace(lam=search.lam(median))


def choose_lams(
    problem: Problem, work: WorkingProblem, last: Smoothing, waits: Flag = np.False_
) -> Smoothing:
    """The lams that their criteria favour on this working problem. If it `waits`, Newton's method does."""
    is_quadratic = problem.model.likelihood.is_quadratic
    uses_newton = _uses_newton(problem)
    for choice in problem.choices:
        if not (uses_newton and choice.criterion.is_joint):
            last = _search_alone(problem, work, choice, last, is_pilot=is_quadratic)
    if not uses_newton:
        return last
    return _Newton.of(problem, work, last.lam).run(
        last, _FINAL_STEP if is_quadratic else _INTERIM_STEP, waits
    )


def _uses_newton(problem: Problem) -> bool:
    is_diagonal = problem.model.likelihood.is_quadratic and not problem.model.shared
    return not is_diagonal and any(choice.criterion.is_joint for choice in problem.choices)


def _turning_points(information: Array, diagonals: Array) -> tuple[Array, Array]:
    """The log lam at which each penalty half shrinks each direction, and whether it shrinks it at all."""
    xp = namespace(information, diagonals)
    acts = (diagonals > 0) & (information > 0)[None]
    return xp.log(xp.where(acts, information[None], 1)) - xp.log(xp.where(acts, diagonals, 1)), acts


def _log_range(information: Array, diagonals: Array) -> tuple[Array, Array, Array]:
    """Each penalty's first and last turning point, and whether it has any."""
    xp = namespace(information, diagonals)
    turning, acts = _turning_points(information, diagonals)
    low = xp.where(acts, turning, xp.inf).min(1, initial=xp.inf)
    high = xp.where(acts, turning, -xp.inf).max(1, initial=-xp.inf)
    any_acts = xp.any(acts, axis=1)
    return xp.where(any_acts, low, 0), xp.where(any_acts, high, 0), any_acts


def _is_interior(log_lam: Array, low: Array, high: Array) -> Array:
    margin = min(2 * MARGIN / 3, -np.log(np.finfo(log_lam.dtype).eps).item() / 2)
    return (log_lam > low - margin) & (log_lam < high + margin)


def _baseline(problem: Problem, deviance: Array, sums_of_squares: Array) -> Array:
    rounding = _SUBTRACTION * np.finfo(deviance.dtype).eps * sums_of_squares
    return namespace(deviance).maximum(deviance, rounding + problem.deviance_floor)


def _search_alone(
    problem: Problem, work: WorkingProblem, choice: Choice, others: Smoothing, is_pilot: bool
) -> Smoothing:
    """The best lam for a model that holds only this part and the constant."""
    xp = namespace(work.beta)
    roughness = problem.coordinates.diagonals[choice.lams.start]
    if is_pilot and not problem.model.shared:
        information = work.equations.gram.diagonal
        score = work.equations.score
        beta = work.beta
    else:
        work = work.restricted(choice.alone)
        pencil = diagonalise(work.equations.gram, xp.diag(xp.sqrt(roughness[choice.alone])))
        information = pencil.information
        roughness = pencil.roughness
        score = work.equations.score @ pencil.directions
        beta = pencil.loadings @ work.beta

    has_data = information > 0
    shrinks = has_data & (roughness > 0)
    information = xp.where(has_data, information, 1)
    # Without a penalty, each direction explains this much of the deviance.
    explained = xp.where(shrinks, (score + information * beta) ** 2 / information, 0)
    deviance = work.equations.deviance
    baseline = _baseline(problem, deviance - xp.where(has_data, score**2 / information, 0).sum(), deviance)
    n_unpenalised = (has_data & ~shrinks).sum(dtype=beta.dtype)
    log_ratio = xp.log(information) - xp.log(xp.where(shrinks, roughness, 1))

    def profile(log_lam: Array) -> Profile:
        middle = log_lam[0]
        odds = xp.exp(middle - log_lam)[:, None] * xp.where(shrinks, xp.exp(log_ratio - middle), 0)[None]
        removed = 1 / (1 + odds)
        kept = odds * removed
        return Profile(
            baseline,
            removed**2 @ explained,
            (removed * kept) @ explained,
            xp.log1p(odds).sum(1),
            n_unpenalised + kept.sum(1),
            problem.sums.counts.n,
            work.effective_rows - n_unpenalised,
        )

    low, high, acts = (each[0] for each in _log_range(xp.where(has_data, information, 0), roughness[None]))
    shares = np.linspace(0, 1, _GRID, dtype=beta.dtype)
    grid = high + MARGIN - shares * (high - low + 2 * MARGIN)
    log_lam = xp.where(acts, minimise(lambda log_lam: choice.criterion(profile(log_lam)), grid), 0)
    is_own = np.arange(len(others.lam)) == choice.lams.start
    return others._replace(
        lam=xp.where(is_own, xp.exp(log_lam), others.lam),
        is_interior=xp.where(is_own, acts & _is_interior(log_lam, low, high), others.is_interior),
        reached_df=xp.where(is_own, profile(log_lam[None]).edf[0], others.reached_df),
    )


class _Trial(NamedTuple):
    """REML and its derivatives in the log lams. `slack` is the rounding in its score."""

    log_lam: Float[Array, " k"]
    score: Float[Array, ""]
    slack: Float[Array, ""]
    gradient: Float[Array, " k"]
    hessian: Float[Array, "k k"]
    penalised_df: Float[Array, " k"]


class _Walk(NamedTuple):
    best: _Trial
    proposal: Float[Array, " k"]
    length: Float[Array, ""]
    steps: Int[Array, ""]
    converged: Flag


class _Newton(NamedTuple):
    """Newton's method on the lams that REML chooses. The others stay as in `fixed`."""

    problem: Problem
    work: WorkingProblem
    criterion: REML
    is_chosen: Bool[Array, " k"]
    fixed: Float[Array, " k"]
    low: Float[Array, " k"]
    high: Float[Array, " k"]

    @classmethod
    def of(cls, problem: Problem, work: WorkingProblem, lam: Array) -> "_Newton":
        is_joint = np.zeros(len(lam), bool)
        for choice in problem.choices:
            is_joint[choice.lams] = choice.criterion.is_joint
        low, high, acts = _log_range(work.equations.gram.diagonal, problem.coordinates.diagonals)
        return cls(problem, work, REML(problem.model.likelihood.known_scale), acts & is_joint, lam, low, high)

    def lam(self, log_lam: Array) -> Array:
        xp = namespace(log_lam)
        return xp.where(self.is_chosen, xp.exp(log_lam), self.fixed)

    def run(self, last: Smoothing, tolerance: float, waits: Flag) -> Smoothing:
        xp = namespace(self.fixed)
        # Far out the score is level, so a lam that went there starts again from where it can be judged.
        start = xp.log(xp.where(self.is_chosen, self.fixed, 1))
        start = xp.minimum(xp.maximum(start, self.low - MARGIN), self.high + 2)
        zero = xp.zeros((), start.dtype)
        blank = _Trial(start, zero + xp.inf, zero, 0 * start, xp.diag(0 * start + 1), 0 * start)
        walk = iterate(
            xp,
            lambda walk: self._step(walk, tolerance),
            lambda walk: walk.converged | (walk.steps >= _MOST_STEPS),
            _Walk(blank, start, zero + 1, xp.asarray(0), waits),
        )
        is_interior = _is_interior(walk.proposal, self.low, self.high)
        return last._replace(
            lam=self.lam(walk.proposal),
            is_interior=xp.where(self.is_chosen, is_interior, last.is_interior),
            converged=walk.converged & xp.isfinite(walk.best.score),
        )

    def at(self, log_lam: Array) -> _Trial:
        xp = namespace(log_lam)
        work = self.work
        coordinates = self.problem.coordinates
        gram, score, deviance = work.equations
        lam = self.lam(log_lam)
        penalties = lam[:, None] * coordinates.diagonals
        penalty = coordinates.penalty(lam)
        root, log_det = gram.lifted_inverse(penalty)
        inverse = root @ root.T
        step = inverse @ (score - penalty * work.beta)
        beta = work.beta + step

        is_penalised = penalty > 0
        prior = xp.where(is_penalised, penalty, 1)
        baseline = _baseline(self.problem, deviance, deviance)
        least = _baseline(self.problem, 0 * deviance, deviance)
        profile = Profile(
            baseline,
            xp.maximum(work.equations.change(step), least - baseline),
            penalty @ beta**2,
            log_det + work.log_det_gradient @ step - xp.log(prior).sum(),
            0 * deviance,
            self.problem.sums.counts.n,
            work.effective_rows - (~is_penalised).sum(dtype=beta.dtype),
        )
        precision, precision_slope = self.criterion.precision(profile)

        # Raising log lam k moves beta by -inverse @ pushes[k].
        pushes = penalties * beta[None]
        moves = pushes @ inverse
        fit = pushes @ beta
        shares = penalties / prior[None]
        penalised_df = shares.sum(1) - penalties @ inverse.diagonal()
        gradient = precision * fit - penalised_df - moves @ work.log_det_gradient
        hessian = (
            xp.diag(gradient)
            - 2 * precision * moves @ pushes.T
            + precision_slope * fit[:, None] * fit[None]
            + shares @ shares.T
            - penalties @ inverse**2 @ penalties.T
        )
        value = self.criterion(profile)
        both_chosen = self.is_chosen[:, None] & self.is_chosen[None]
        return _Trial(
            log_lam,
            xp.where(xp.isnan(value), xp.inf, value),
            8 * np.finfo(beta.dtype).eps * (precision * baseline + abs(log_det) + len(beta)),
            xp.where(self.is_chosen, gradient, 0),
            xp.where(both_chosen, hessian, xp.eye(len(lam), dtype=lam.dtype)),
            penalised_df,
        )

    def _step(self, walk: _Walk, tolerance: float) -> _Walk:
        xp = namespace(self.fixed)
        trial = self.at(walk.proposal)
        is_better = trial.score <= walk.best.score + trial.slack
        best = select(xp, is_better & xp.isfinite(trial.score), trial, walk.best)
        length = xp.where(is_better, 1, walk.length / 4)

        # A lam that is as good as zero or infinity stays there.
        is_held = ~_is_interior(best.log_lam, self.low, self.high)
        is_held &= (best.log_lam > self.high) | (best.gradient >= -best.slack)
        moves = ~is_held[:, None] & ~is_held[None]
        hessian = xp.where(moves, best.hessian, xp.eye(len(is_held), dtype=best.hessian.dtype))
        move = _descent(hessian, xp.where(is_held, 0, best.gradient))
        is_flat = self.is_chosen & (best.penalised_df < _NEARLY_FLAT) & (move > _DECAY_STEP) & is_better
        move = move * length * _LONGEST_STEP / xp.maximum(abs(move).max(), _LONGEST_STEP)
        proposal = xp.where(is_flat, xp.inf, best.log_lam + move)
        proposal = xp.minimum(xp.maximum(proposal, self.low - MARGIN), self.high + MARGIN)
        change = xp.where(self.is_chosen, proposal - best.log_lam, 0)
        is_level = abs(change) @ abs(best.gradient) <= tolerance**4 + best.slack / 8
        converged = (abs(change).max() < tolerance) | is_level & ~is_flat.any()
        return _Walk(best, proposal, length, walk.steps + 1, converged)


def _descent(hessian: Array, gradient: Array) -> Array:
    """Newton's step, with each curvature taken as positive."""
    xp = namespace(hessian)
    least = np.finfo(hessian.dtype).eps ** 0.6
    if len(gradient) == 1:
        return -gradient / xp.maximum(abs(hessian[0]), least)
    values, vectors = lapack.eigh(hessian)
    return -vectors @ (gradient @ vectors / xp.maximum(abs(values), least))
