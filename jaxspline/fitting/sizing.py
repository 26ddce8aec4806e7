"""Bases with no size: grow each until its penalty, and not its count of knots, limits the fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..bases import Basis
from ..bases._knotted import KnotBasis
from ..bases._sample import Sample
from ..core.scores import total_squares
from ..core.solution import Solution
from ..core.status import Status
from ..dispatch import Array
from ..exceptions import KnotWarning, suppress_warnings, warn
from ..model.penalties import Smooth
from ..model.terms import Block
from ..tables import Name
from ..trees import replace

FIRST_SPANS = 44
# The share of its columns that a fit may use before more would change it.
_CROWDED = 2 / 3
# Where a basis starts in each margin of a tensor, and the most spans that it grows to there and in a curve.
_FIRST_MARGIN_SPANS = 6
_MOST_MARGIN_SPANS = 24
_MOST_SPANS = 704
# A fit that leaves this share of the squares has nothing more to find.
_EXACT = 1e-13


class Trial(NamedTuple):
    """A fit on some placed blocks.

    Attributes:
        one: The constant, in the columns of its design.
        used_shares: For each block, the largest edf among its parts over their columns, both with a constant.
        misses_structure: Whether the residuals hold structure along the x of the block at that index.
    """

    blocks: list[Block]
    solution: Solution
    one: Array
    used_shares: list[float]
    misses_structure: Callable[[int], bool]


def is_unsized(basis: Basis) -> bool:
    return basis.df is None and not basis.follows_every_x


def grow(
    blocks: Sequence[Block], samples: Mapping[Name, Sample], fit_on: Callable[[list[Block]], Trial]
) -> tuple[Trial, list[Basis]]:
    """The first fit that more knots would not change, and the bases that fall short even at their largest.

    The fits have no shapes, since one that the data fight would pass for structure that the knots miss.
    """
    unsized = [index for index, block in enumerate(blocks) if any(map(is_unsized, block.bases))]
    curves = sum(blocks[index].copies for index in unsized)
    spans = {index: _first_spans(blocks[index], curves) for index in unsized}
    while True:
        trial = fit_on([_placed(block, samples, spans.get(index, 0)) for index, block in enumerate(blocks)])
        factors = {index: _growth(trial, index, blocks[index], samples, spans[index]) for index in unsized}
        cramped = [index for index in unsized if factors[index] > 1]
        growing = [index for index in cramped if spans[index] < _most_spans(blocks[index])]
        if not growing:
            return trial, [trial.blocks[index].bases[0] for index in cramped]
        for index in growing:
            spans[index] = min(spans[index] * factors[index], _most_spans(blocks[index]))


def warn_limited(basis: Basis) -> None:
    warn(
        f"The data hold more detail than the {basis.df} columns that this model can grow to. "
        "Give the basis more with n_knots=.",
        KnotWarning,
    )


def with_spans(basis: Basis, sample: Sample, spans: int) -> Basis:
    """Placed with that many spans, or with a knot at each distinct x if there are fewer of those."""
    sample.check_varies()
    spans = min(spans, _spans_between_values(basis, sample))
    if not isinstance(basis, KnotBasis):
        return basis.resized(spans).place_on(sample)
    if basis.has_jumps:
        raise ValueError(
            f"{basis!r} has jumps, so no smoothness can be chosen for it. Give it df=, n_knots= or knots=."
        )
    bare = basis.resized(0).place_on(sample)
    with suppress_warnings():
        return bare.resized(spans - 1).place_on(basis.support(sample).without_ties())


def _spans_between_values(basis: Basis, sample: Sample) -> int:
    return max(len(basis.support(sample).distinct) - 1, 1)


def _most_spans(block: Block) -> int:
    return _MOST_SPANS if len(block.bases) == 1 else _MOST_MARGIN_SPANS


def _first_spans(block: Block, curves: int) -> int:
    if len(block.bases) > 1:
        return _FIRST_MARGIN_SPANS
    # Many curves start smaller, since the solve is cubic in their columns. Each still grows as it must.
    spans = FIRST_SPANS // 2 ** int(np.searchsorted([2, 5], curves))
    if isinstance(block.penalty, Smooth) and block.penalty.df is not None:
        while _CROWDED * spans < block.penalty.df and spans < _MOST_SPANS:
            spans *= 2
    return spans


def _placed(block: Block, samples: Mapping[Name, Sample], spans: int) -> Block:
    bases = tuple(
        with_spans(basis, samples[name], spans) if is_unsized(basis) else basis
        for basis, name in zip(block.bases, block.inputs, strict=True)
    )
    return replace(block, bases=bases, shape=())


def _growth(trial: Trial, index: int, block: Block, samples: Mapping[Name, Sample], spans: int) -> int:
    """The factor by which a block's spans should grow."""
    solution = trial.solution
    squares = total_squares(solution.sums, trial.one) * solution.sums.counts.typical_share
    margins = zip(block.bases, block.inputs, strict=True)
    has_room = any(spans < _spans_between_values(basis, samples[name]) for basis, name in margins)
    is_exact = solution.deviance <= _EXACT * squares or not squares
    if (
        not has_room
        or is_exact
        or solution.status == Status.SEPARATED
        or not isinstance(block.penalty, Smooth)
    ):
        return 1
    # A signal too fine for the knots looks like noise, and leaves the edf low.
    is_chosen = block.penalty.lam is None and block.penalty.df is None
    if is_chosen and len(block.bases) == 1 and block.by is None and trial.misses_structure(index):
        return 4 if spans <= FIRST_SPANS else 2
    return 2 if trial.used_shares[index] > _CROWDED else 1
