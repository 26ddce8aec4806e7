"""One basis for many curves, with as many knots as the most demanding of them needs."""

import math
from functools import cache, partial

import numpy as np

from ..bases import Basis
from ..bases._sample import Sample
from ..core.curve import Curve
from ..dispatch import Array
from ..model.penalties import Lasso
from ..model.terms import Block
from ..trees import replace
from .curves import sample_of
from .fit import curve_trial
from .many_batches import FAILURES, Stack, solve_panel
from .many_rows import Indices, Panel
from .sizing import FIRST_SPANS, Trial, grow, warn_limited, with_spans

# So many curves, by each of two signs that they need more knots, go through the sizing of `fit`.
_SUSPECTS = 6
# The basis stops growing when the covariances of all the curves would hold this many numbers.
_MOST_ENTRIES = 2**28


def solve_unsized(panel: Panel, curve: Curve) -> tuple[Curve, Stack]:
    """The curve with its basis placed, and the solutions on it."""
    sample = panel.sample
    fittable = panel.fittable
    most_spans = max(math.isqrt(_MOST_ENTRIES // len(panel.labels)), FIRST_SPANS)
    grown = cache(partial(_grown, panel, curve, sample))

    def basis_for(suspects: Indices) -> tuple[Basis, bool]:
        basis, is_limited = max(map(grown, suspects), key=lambda pair: (pair[0].columns_count, pair[1]))
        if basis.columns_count > most_spans:
            largest = with_spans(curve.basis, sample, most_spans)
            if basis.columns_count > largest.columns_count:
                return largest, True
        return basis, is_limited

    basis, is_limited = basis_for(fittable[[panel.lengths[fittable].argmax()]])
    while True:
        placed = replace(curve, basis=basis)
        stack, drift = solve_panel(panel, placed, screens=True)
        suspects = _suspects(stack, drift, basis.columns_count)
        if is_limited or not len(suspects):
            break
        needed, is_limited = basis_for(suspects)
        if needed.columns_count <= basis.columns_count:
            break
        basis = needed
    if is_limited:
        warn_limited(basis)
    return placed, stack


def _suspects(stack: Stack, drift: np.ndarray, columns: int) -> Indices:
    """The curves that use most of their columns, and those whose residuals look least like noise."""
    scores = stack.members.scores
    fitted = np.flatnonzero(~np.isin(stack.members.status, FAILURES))
    shares = _used_share(scores.edf, scores.rank, scores.n, columns)
    tops = [fitted[np.argsort(-sign[fitted])[:_SUSPECTS]] for sign in (shares, drift)]
    return np.union1d(*tops)


def _used_share(edf: Array, rank: Array, n: Array, columns: int) -> np.ndarray:
    """A curve over part of the range has only the columns there, which matters if it has rows to spare."""
    return np.asarray(edf / np.where(n >= 2 * rank, np.maximum(rank, 1), columns))


def _grown(panel: Panel, curve: Curve, sample: Sample, index: int) -> tuple[Basis, bool]:
    """The basis on all x that this curve needs, and whether even the largest falls short."""
    rows = panel.rows_of(index)
    own_sample = sample_of(rows)

    def fit_on(blocks: list[Block]) -> Trial:
        trial = curve_trial(rows, curve, own_sample, blocks)
        solution = trial.solution
        share = _used_share(solution.edf, solution.rank, solution.sums.counts.n, solution.root.shape[1])
        return trial._replace(used_shares=[float(share)])

    penalty = None if isinstance(curve.penalty, Lasso) else curve.penalty
    trial, limited = grow([Block((curve.basis,), ("x",), penalty)], {"x": sample}, fit_on)
    return trial.blocks[0].bases[0], bool(limited)
