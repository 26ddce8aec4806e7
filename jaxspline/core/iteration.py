"""The loops that find a model's optimum. Python drives them on the host, and `lax.while_loop` under a trace.

A Gaussian model takes one solve, and reads the rows again only if its sums lost digits. Any other takes
penalised IRLS (Nelder and Wedderburn, 1972), with its lams chosen anew on each working problem.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..control import iterate, seldom, select
from ..dispatch import Array, Flag, namespace
from .problem import Problem, WorkingProblem
from .smoothing import Smoothing, choose_lams
from .steps import Constraint, Step, solve

_MOST_REFINEMENTS = 4
_MOST_STEPS = 100
_MOST_BACKTRACKS = 25
_BACKTRACK = 0.3
# After this many steps, a lam that swings to and fro is held to a stride, which grows by this factor.
_FREE_STEPS = 5
_STRIDE_GROWTH = 1.2
# A log lam that its stride holds back by more than this has not converged.
_HELD_TOLERANCE = 1e-2
# IRLS has converged when a step moves the linear predictor of a typical row by less than this.
_ETA_TOLERANCE = 3e-6
# The objective is known to this many eps.
_OBJECTIVE_ROUNDING = 500
# A last step that still moves a coefficient this far is on its way to infinity.
_RUNNING_OFF = 0.1


class Optimum(NamedTuple):
    """Where an iteration ended.

    Attributes:
        work: The last working problem, whose minimiser is `step`.
        runs_off: Whether the deviance settled while coefficients kept their pace, or rows lost all weight.
    """

    work: WorkingProblem
    step: Step
    smoothing: Smoothing
    dispersion: Float[Array, ""]
    converged: Flag
    runs_off: Flag


def optimise(
    problem: Problem,
    work: WorkingProblem,
    smoothing: Smoothing,
    choosing: bool,
    constraint: Constraint | None,
) -> Optimum:
    """From a first working problem and first lams, which stay as they are unless `choosing`."""
    driver = _least_squares if problem.model.likelihood.is_quadratic else _irls
    return driver(problem, work, smoothing, choosing, constraint)


def dispersion_of(problem: Problem, work: WorkingProblem, lam: Array, penalised: Array) -> Float[Array, ""]:
    """REML's estimate, from the penalised deviance. Some families need it to weigh their rows."""
    xp = namespace(penalised)
    n_unpenalised = (problem.coordinates.penalty(lam) == 0).sum(dtype=penalised.dtype)
    return xp.maximum(penalised, problem.deviance_floor) / xp.maximum(work.effective_rows - n_unpenalised, 1)


class _Refinement(NamedTuple):
    """The Gram matrix never changes, so the loop does not carry it, and a batch on one x can share it."""

    beta: Float[Array, " q"]
    score: Float[Array, " q"]
    deviance: Float[Array, ""]
    step: Step
    smoothing: Smoothing
    rounds: Int[Array, ""]
    is_accurate: Flag


def _least_squares(
    problem: Problem,
    first: WorkingProblem,
    start: Smoothing,
    choosing: bool,
    constraint: Constraint | None,
) -> Optimum:
    """Iterative refinement, by the corrected seminormal equations of Björck (1987)."""
    xp = namespace(first.beta)
    # Each round recovers this factor, and a loss of less is not worth a pass.
    affordable = np.finfo(first.beta.dtype).eps ** -0.3

    def work_of(state: _Refinement) -> WorkingProblem:
        equations = first.equations._replace(score=state.score, deviance=state.deviance)
        return first._replace(beta=state.beta, equations=equations)

    def refine(state: _Refinement) -> _Refinement:
        work = work_of(state)
        # Lams from sums that lost their digits are no better a start than the first.
        smoothing = choose_lams(problem, work, start) if choosing else start
        step = solve(problem, work, smoothing.lam, constraint)
        rounds = state.rounds + 1
        left = xp.maximum(work.deviance_at(step.beta), problem.deviance_floor)
        has_cancelled = left * affordable < state.deviance
        condition = step.inverse.condition
        is_ill_conditioned = xp.isfinite(condition) & (xp.log(condition) > rounds * np.log(affordable).item())
        is_accurate = ~has_cancelled & ~is_ill_conditioned
        about = (state.beta, state.score, state.deviance)
        if problem.data is not None:
            about = seldom(~is_accurate & (rounds < _MOST_REFINEMENTS), lambda: read_again(step.beta), about)
        return _Refinement(*about, step, smoothing, rounds, is_accurate)

    def read_again(beta: Array) -> tuple[Array, Array, Array]:
        _, score, deviance = problem.expand(beta, xp.ones((), beta.dtype))[0].equations
        return beta, score, deviance

    blank = Step.blank(first.beta, constraint)
    state = _Refinement(first.beta, *first.equations[1:], blank, start, xp.asarray(0), xp.asarray(False))
    if problem.data is None:
        state = refine(state)
    else:
        state = iterate(
            xp, refine, lambda state: state.is_accurate | (state.rounds >= _MOST_REFINEMENTS), state
        )
    converged = state.step.converged & state.smoothing.converged
    return Optimum(
        work_of(state), state.step, state.smoothing, xp.ones_like(state.deviance), converged, np.False_
    )


class _Stride(NamedTuple):
    """The last move of each log lam, and the longest that its next may be.

    Where REML is nearly level, successive working problems can send a lam back and forth. As in Riedmiller
    and Braun (1993), "A direct adaptive method for faster backpropagation learning", each swing halves it.
    """

    move: Float[Array, " k"]
    longest: Float[Array, " k"]

    def limit(self, last: Smoothing, chosen: Smoothing, steps: Array) -> tuple[Smoothing, "_Stride"]:
        xp = namespace(chosen.lam)
        applies = (last.is_interior | chosen.is_interior) & (steps > _FREE_STEPS)
        wanted = xp.log(xp.where(applies, chosen.lam / last.lam, 1))
        swings = (wanted * self.move < 0) & (abs(wanted) > abs(self.move) / 2)
        longest = xp.where(swings, abs(self.move) / 2, self.longest * _STRIDE_GROWTH)
        # REML is level at infinity, so a lam that comes back from there only to return may stay.
        longest = xp.where(swings & ~last.is_interior, 0, longest)
        is_held = chosen.is_interior & (abs(wanted) > longest)
        move = xp.where(is_held, xp.sign(wanted) * longest, wanted)
        lam = xp.where(is_held, last.lam * xp.exp(move), chosen.lam)
        is_interior = xp.where(is_held, longest > 0, chosen.is_interior)
        converged = chosen.converged & ~(is_interior & (abs(wanted - move) > _HELD_TOLERANCE)).any()
        return chosen._replace(lam=lam, is_interior=is_interior, converged=converged), _Stride(move, longest)


class _Irls(NamedTuple):
    """`is_comparable` says whether the working problem's deviance is that of an allowed point."""

    optimum: Optimum
    stride: _Stride
    is_comparable: Flag
    highest_rank: Int[Array, ""]
    steps: Int[Array, ""]
    is_done: Flag


def _irls(
    problem: Problem,
    first: WorkingProblem,
    smoothing: Smoothing,
    choosing: bool,
    constraint: Constraint | None,
) -> Optimum:
    xp = namespace(first.beta)
    # Leverages lag a step behind, and the first step has none.
    fewest_steps = 2 if choosing and problem.needs_leverages else 1

    def advance(state: _Irls) -> _Irls:
        work = state.optimum.work
        smoothing = state.optimum.smoothing
        stride = state.stride
        if choosing:
            chosen = _next_lams(problem, work, smoothing, state.steps)
            smoothing, stride = stride.limit(smoothing, chosen, state.steps)
        step = solve(problem, work, smoothing.lam, constraint)
        penalised = work.deviance_at(step.beta) + problem.coordinates.penalty(smoothing.lam) @ step.beta**2
        dispersion = dispersion_of(problem, work, smoothing.lam, penalised)
        move = step.beta - work.beta
        settled = (state.steps >= fewest_steps) & _is_negligible(problem, work, move)

        root = step.inverse.root if choosing else None
        search = _LineSearch(problem, work, move, smoothing.lam, dispersion, root, state.steps > 0)
        found = search.run(state.is_comparable, skip=settled)
        is_running = abs(problem.coordinates.lift(move)).max() > _RUNNING_OFF
        runs_off = (work.extreme_rows > 0) & (is_running | (step.inverse.rank < state.highest_rank))
        converged = settled & step.converged & smoothing.converged
        is_stuck = ~found.is_accepted
        step = step._replace(beta=xp.where(is_stuck, work.beta, step.beta))
        return _Irls(
            Optimum(select(xp, is_stuck, work, found.work), step, smoothing, dispersion, converged, runs_off),
            stride,
            state.is_comparable | (found.length == 1) | (constraint is None),
            xp.maximum(state.highest_rank, step.inverse.rank),
            state.steps + 1,
            settled | is_stuck,
        )

    no = xp.asarray(False)
    start = Optimum(
        first, Step.blank(first.beta, constraint), smoothing, xp.ones((), first.beta.dtype), no, no
    )
    stride = _Stride(xp.zeros_like(smoothing.lam), xp.full_like(smoothing.lam, xp.inf))
    state = _Irls(start, stride, no, xp.zeros((), "int32"), xp.asarray(0), no)
    return iterate(xp, advance, lambda state: state.is_done | (state.steps >= _MOST_STEPS), state).optimum


def _next_lams(problem: Problem, work: WorkingProblem, last: Smoothing, steps: Array) -> Smoothing:
    xp = namespace(work.beta)
    # The pilot understates a signal, and could send a lam to an infinity that it would not come back from.
    chosen = choose_lams(problem, work, last, waits=steps == 0)
    # With no deviance left to trade against, the lams would fall for ever.
    is_used_up = (
        (work.extreme_rows > 0) & (work.equations.deviance < 1) & problem.model.likelihood.known_scale
    )
    return select(xp, is_used_up, last._replace(is_interior=last.is_interior & False), chosen)


def _is_negligible(problem: Problem, work: WorkingProblem, move: Array) -> Flag:
    """By Newton's decrement, in units of the link. The harmonic mean lets the lightest rows count too."""
    eps = np.finfo(move.dtype).eps
    counts = problem.sums.counts
    decrement = work.equations.gram.squared_length(move)
    light_weight = counts.n * (counts.n / counts.inverse_weight)
    rounding = (_OBJECTIVE_ROUNDING * eps) ** 2 * counts.weight
    return decrement <= problem.usual_weight * (_ETA_TOLERANCE**2 * light_weight + rounding)


class _Backtrack(NamedTuple):
    work: WorkingProblem
    length: Float[Array, ""]
    tries: Int[Array, ""]
    is_accepted: Flag


class _LineSearch(NamedTuple):
    """Shortens a move until the penalised deviance does not rise."""

    problem: Problem
    start: WorkingProblem
    move: Float[Array, " q"]
    lam: Float[Array, " k"]
    dispersion: Float[Array, ""]
    root: Float[Array, "q q"] | None
    wants_leverages: Flag

    def run(self, is_comparable: Flag, skip: Flag) -> _Backtrack:
        xp = namespace(self.move)
        before = self._objective(self.start)
        slack = _OBJECTIVE_ROUNDING * np.finfo(before.dtype).eps * abs(before) + self.problem.deviance_floor
        ceiling = xp.where(is_comparable, before + slack, np.finfo(before.dtype).max ** 0.5)

        def attempt(last: _Backtrack) -> _Backtrack:
            length = xp.where(last.tries > 0, _BACKTRACK * last.length, 1)
            beta = self.start.beta + length * self.move
            work = self.problem.expand(beta, self.dispersion, self.root, self.wants_leverages)[0]
            return _Backtrack(work, length, last.tries + 1, self._objective(work) <= ceiling)

        state = _Backtrack(self.start, xp.ones_like(before), xp.asarray(0), skip)
        return iterate(xp, attempt, lambda last: last.is_accepted | (last.tries >= _MOST_BACKTRACKS), state)

    def _objective(self, work: WorkingProblem) -> Array:
        return work.equations.deviance + self.problem.coordinates.penalty(self.lam) @ work.beta**2
