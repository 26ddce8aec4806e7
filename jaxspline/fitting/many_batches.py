"""Solve many curves: in compiled batches of a fixed size, or one by one where that is quicker."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..bases._frames import BSplineFrame, Frame
from ..core.curve import Curve
from ..core.equations import RowSums
from ..core.free_knots import edf_with_knots, errors_with_knots, solve_free_knots, with_irls_weights
from ..core.passes import Data
from ..core.scores import Scores, scores_of
from ..core.solution import Solution
from ..core.status import Status
from ..dispatch import Array, double_precision, jitted, namespace, pad, to_host
from ..threads import parallel_map
from ..trees import replace
from .curves import data_of
from .many_rows import Indices, Panel
from .progress import progress

# The host engine fits fewer curves than this in a small part of the time that compiling would take.
FEWEST_BATCHED = 256
# Curves are batched with those between the same two of these lengths. Past the last, a curve's own rows
# outweigh the host's overhead.
_LENGTH_CLASSES = (64, 256, 1024, 4096)
# A batch holds about this many rows, and this many entries in each of its matrices.
_BATCH_ROWS = 2**15
_BATCH_ENTRIES = 2**18
_SMALLEST_BATCH = 16
# A search for knots is compiled in any case, and costs far more for each curve.
_FREE_KNOT_BATCH = 32

# `fit` would raise for these, so the curve is NaN.
FAILURES = (Status.BAD_DATA, Status.BAD_MODEL, Status.OUTSIDE, Status.DF_OUT_OF_REACH)


class FreeKnots(NamedTuple):
    """A curve's own knots, and the scores of its plain fit on the shared ones, which a test can trust."""

    knots: Float[Array, "*curves k"]
    fixed_scores: Scores


class Member(NamedTuple):
    """What is kept of one curve's solution. In a `Stack`, each array has a leading axis of curves.

    Attributes:
        coef: As users see them.
        frame_coef: In the basis's frame, as is `gram`.
        root: In that frame too or, with free knots, in the one that has each of them twice.
        spline_coef: With `intercept` and `slope`, those of its `Spline`.
        gram: X'WX. Row k is its k-th superdiagonal, with zeros at the end.
    """

    coef: Float[Array, "*curves df"]
    frame_coef: Float[Array, "*curves p"]
    spline_coef: Float[Array, "*curves columns"]
    intercept: Float[Array, "*curves"]
    slope: Float[Array, "*curves"]
    root: Float[Array, "*curves p p"]
    gram: Float[Array, "*curves band p"]
    lam: Float[Array, "*curves"]
    scores: Scores
    status: Int[Array, "*curves"]
    free: FreeKnots | None = None


class Stack(NamedTuple):
    """All the curves. Few have directions that the data leave open, so `nulls` holds those by index."""

    members: Member
    nulls: dict[int, Float[np.ndarray, "p p"]]


class _Solved(NamedTuple):
    member: Member
    null: Float[Array, "*curves p p"]
    drift: Float[Array, "*curves"]


def band_of(frame: Frame) -> int:
    """How many diagonals of a Gram matrix, from the main one up, are not zero."""
    return frame.degree + 1 if isinstance(frame, BSplineFrame) else frame.size


def solve_panel(
    panel: Panel, curve: Curve, *, screens: bool = False, free_knots: bool = False
) -> tuple[Stack, Float[np.ndarray, " curves"]]:
    """Every curve and, if it `screens`, a z-score of the structure that is left in each one's residuals."""
    low, high = np.asarray(curve.basis.boundary)
    is_covered = low <= panel.rows.extent[0] and panel.rows.extent[1] <= high
    options = {"tails": not is_covered, "screens": screens, "free_knots": free_knots}
    fittable = panel.fittable

    def solve_alone(index: int) -> _Solved:
        solved = _solve_one(curve, data_of(panel.rows_of(index)), None, **options)
        return jax.tree.map(lambda array: np.asarray(array)[None], solved)

    # One plain fit on the host raises what is wrong with the model, before anything is compiled.
    curve.solve(data_of(panel.rows_of(fittable[0])), tails=not is_covered)
    results = _Results(len(panel.labels))
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]

    def solve_batch(members: Indices, size: int, length: int) -> int:
        data = panel.batch(np.resize(members, size), length)
        with double_precision(), jax.default_device(device):
            solved = to_host(jitted(_solve_batch, tuple(options))(curve, data, **options))
        results.put(members, solved)
        return len(members)

    is_batched = np.full(len(panel.labels), False)
    with progress(None, "curves", len(fittable)) as bar:
        for members, size, length in _classes(panel, curve.basis.frame().size, free_knots):
            first, *others = np.split(members, range(size, len(members), size))
            run = partial(solve_batch, size=size, length=length)
            bar.update(run(first))
            for count in parallel_map(run, others):
                bar.update(count)
            is_batched[members] = True
        # Only the host can factorise rows whose weights differ by many decades.
        is_left = ~is_batched | (results.status == Status.IMPRECISE)
        for index in fittable[is_left[fittable]]:
            results.put(np.array([index]), solve_alone(index))
            bar.update(not is_batched[index])
    return results.finished(), results.drift


def _classes(panel: Panel, columns: int, free_knots: bool) -> Iterator[tuple[Indices, int, int]]:
    """The curves that are worth batching together, the size of their batches, and their padded length."""
    fittable = panel.fittable
    classes = np.searchsorted(_LENGTH_CLASSES, panel.lengths[fittable])
    for index in range(len(_LENGTH_CLASSES)):
        members = fittable[classes == index]
        if len(members) < (1 if free_knots else FEWEST_BATCHED):
            continue
        length = panel.padded_length(int(panel.lengths[members].max()))
        size = min(max(_BATCH_ROWS // length, _SMALLEST_BATCH), _BATCH_ENTRIES // columns**2, FEWEST_BATCHED)
        if free_knots:
            yield members, int(np.clip(size, 1, _FREE_KNOT_BATCH)), length
        elif size >= _SMALLEST_BATCH:
            yield members, size, length


class _Results:
    """Arrays for all the curves, shaped by the first result. Threads fill them in at different places."""

    def __init__(self, curves: int) -> None:
        self.status = np.full(curves, Status.BAD_DATA, np.int32)
        self.members: Member | None = None
        self.nulls: dict[int, np.ndarray] = {}
        self.drift = np.zeros(curves)

    def put(self, indices: Indices, solved: _Solved) -> None:
        """`solved` may hold more curves, which only filled out a batch."""
        count = len(indices)
        if self.members is None:
            self.members = jax.tree.map(self._allocate, solved.member)._replace(status=self.status)
        for whole, part in zip(jax.tree.leaves(self.members), jax.tree.leaves(solved.member), strict=True):
            whole[indices] = part[:count]
        self.drift[indices] = solved.drift[:count]
        # An imprecise curve is solved again, and may then leave nothing open.
        is_open = solved.null[:count].any((1, 2)) & (solved.member.status[:count] != Status.IMPRECISE)
        for place in np.flatnonzero(is_open):
            self.nulls[int(indices[place])] = np.array(solved.null[place])

    def _allocate(self, like: np.ndarray) -> np.ndarray:
        return np.zeros((len(self.status), *like.shape[1:]))

    def finished(self) -> Stack:
        """With NaN for the curves that failed."""
        members = self.members
        assert members is not None
        has_failed = np.isin(members.status, FAILURES)
        numbers = members._replace(status=None, scores=members.scores._replace(n=None, rank=None))
        for array in jax.tree.leaves(numbers):
            array[has_failed] = np.nan
        nulls = {index: self.nulls[index] for index in sorted(self.nulls) if not has_failed[index]}
        return Stack(members, nulls)


def _solve_batch(curve: Curve, data: Data, *, tails: bool, screens: bool, free_knots: bool) -> _Solved:
    # What the curves share stays unbatched, so that the work on it is done once.
    axes = jax.tree.map(lambda values: 0 if values.ndim == 2 else None, data)
    shared = None
    if axes.columns[0] is None and axes.weights is None:
        # The engine drops rows whose y is bad, which would give each curve a Gram matrix of its own. These
        # rows were checked, so one matrix serves all, and is factorised once.
        shared = curve.read(data._replace(y=jnp.ones_like(data.columns[0]), offset=None), tails)

    def solve(data: Data) -> _Solved:
        sums = curve.read(data, tails)
        if shared is not None:
            equations = sums.equations._replace(gram=shared.equations.gram)
            sums = sums._replace(equations=equations, counts=shared.counts)
        return _solve_one(curve, data, sums, tails=tails, screens=screens, free_knots=free_knots)

    return jax.vmap(solve, (axes,))(data)


def _solve_one(
    curve: Curve, data: Data, sums: RowSums | None, *, tails: bool, screens: bool, free_knots: bool
) -> _Solved:
    if free_knots:
        return _solve_with_knots(curve, data, sums)
    return _kept(curve, data, curve.solve(data, sums, tails), screens)


def _solve_with_knots(curve: Curve, data: Data, sums: RowSums | None) -> _Solved:
    plain = replace(curve, penalty=None, shape=())
    fixed_scores = scores_of(plain.solve(data, sums), curve.likelihood, curve.one, data)
    curve, solution = solve_free_knots(curve, data)
    knots = curve.basis.knots
    assert knots is not None
    member, _, drift = _kept(curve, data, solution, screens=False)
    errors = errors_with_knots(curve.basis, with_irls_weights(curve, solution, data))
    scores = member.scores._replace(edf=edf_with_knots(member.scores.edf, len(knots), member.scores.n))
    root = pad(errors.root, None, errors.frame.size)
    member = member._replace(root=root, scores=scores, free=FreeKnots(knots, fixed_scores))
    return _Solved(member, pad(errors.null, None, errors.frame.size), drift)


def _kept(curve: Curve, data: Data, solution: Solution, screens: bool) -> _Solved:
    xp = namespace(solution.coef)
    frame = curve.basis.frame()
    spline = curve.spline(solution)
    diagonals = [pad(solution.gram.diagonal(k), frame.size) for k in range(band_of(frame))]
    with np.errstate(all="ignore"):
        member = Member(
            coef=curve.coef(solution),
            frame_coef=curve.frame_coef(solution),
            spline_coef=spline.coef,
            intercept=spline.intercept,
            slope=spline.slope,
            root=pad(solution.root, None, frame.size),
            gram=xp.stack(diagonals),
            lam=solution.lam.sum(),
            scores=scores_of(solution, curve.likelihood, curve.one, data),
            status=solution.status,
        )
        drift = _drift(curve, data, spline(data.columns[0])) if screens else xp.zeros(())
    return _Solved(member, pad(solution.null, None, frame.size), drift)


def _drift(curve: Curve, data: Data, eta: Float[Array, " n"]) -> Float[Array, ""]:
    """The z-score of the products of Pearson residuals that are neighbours along x."""
    xp = namespace(eta)
    likelihood = curve.likelihood
    weights = xp.ones_like(eta) if data.weights is None else data.weights
    mean = likelihood.link.inverse(eta if data.offset is None else eta + data.offset)
    residuals = (data.y - mean) * xp.sqrt(weights / likelihood.variance(mean))
    residuals = xp.where(xp.isfinite(residuals), residuals, 0)
    order = xp.argsort(
        data.columns[0] if data.weights is None else xp.where(weights > 0, data.columns[0], np.inf)
    )
    residuals = residuals[order]
    products = residuals[1:] * residuals[:-1]
    return xp.nan_to_num(products.sum() / xp.linalg.norm(products))
