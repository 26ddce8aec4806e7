"""`fit_additive`."""

from collections.abc import Mapping
from typing import Any, Literal

from ..bases._sample import Sample
from ..exceptions import trial_fits
from ..inputs import Rows
from ..solvers.terms import Block
from ..tables import Key
from ..threads import one_blas_thread
from ..trees import replace
from .additive_result import AdditiveFit
from .closed_form import check_covered
from .formula import check_size, place_sized, read_terms, samples_of, table_rows
from .likelihood import Likelihood, maximise
from .unsized import (
    CROWDED,
    FIRST_SPANS,
    check_can_grow,
    is_unsized,
    misses_structure,
    most_spans,
    warn_limited,
    with_spans,
)

# The most spans that a basis with no size grows to, in a curve and in each margin of a tensor.
_MOST_SPANS = {1: 16 * FIRST_SPANS, 2: 24}


@one_blas_thread
def fit_additive(
    data: Any,
    y: Any,
    terms: Mapping[Any, Any],
    *,
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian",
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> AdditiveFit:
    """Fit a constant plus a sum of centred terms, as mgcv's `gam(method="REML")` does.

    Each step reads the rows once. No design matrix is formed, and x is not binned.

    Args:
        data: A pandas or Polars frame, a dict of columns, or a 2-D array.
        y: An array, or the name of a column.
        terms: Maps a column's name or index to a basis, a `Factor` or a `Term`, and a pair of names to a
            `Tensor`. A term is smoothed if its bases have no size, or its `Term` has a penalty.
            `Polynomial(1)` is a linear term.
        family: As in `fit`.
        weights: An array, or the name of a column.
        offset: An array, or the name of a column, which new frames then need too.
        missing: "drop" leaves out the rows that hold NaN or a null in a column that is used.

    Example:
        >>> from jaxspline import Factor, Polynomial
        >>> data = {"x": [0, 1, 0, 1, 2], "g": ["a", "a", "b", "b", "b"], "y": [0, 2, 5, 7, 9]}
        >>> fit = fit_additive(data, "y", {"x": Polynomial(1), "g": Factor()})
        >>> fit({"x": [1], "g": ["b"]}).round(6)
        array([7.])
    """
    blocks = read_terms(terms, data)
    rows = table_rows(data, y, blocks, weights, offset, missing, family)
    return replace(
        fit_blocks(rows, blocks, family), offset_column=offset if isinstance(offset, str) else None
    )


def fit_blocks(rows: Rows, blocks: list[Block], family: str) -> AdditiveFit:
    data: Any = rows.x
    samples = samples_of(rows)
    blocks = [
        place_sized(
            block if block.levels is None else replace(block, levels=data.levels_of(block.keys[-1])), samples
        )
        for block in blocks
    ]
    unsized = [index for index, block in enumerate(blocks) if any(map(is_unsized, block.bases))]
    # Many curves start smaller, since the solve is cubic in their columns. Each still grows as it must.
    curves = sum(blocks[index].copies for index in unsized)
    first = {1: FIRST_SPANS // (1 if curves <= 2 else 2 if curves <= 5 else 4), 2: 6}
    spans = {index: first[len(blocks[index].bases)] for index in unsized}
    while True:
        placed = [_sized(block, samples, spans.get(index, 0)) for index, block in enumerate(blocks)]
        check_size(placed)
        for block in placed:
            for basis, name in zip(block.bases, block.inputs, strict=True):
                check_covered(basis, block.shape, samples[name].extent)
        # A shape that the data fight would pass for structure that the knots miss.
        free = [replace(block, shape=()) for block in placed] if spans else placed
        fitted = maximise(rows, free, family)
        cramped = _cramped(fitted, rows, family, samples, {index: free[index] for index in spans}, spans)
        growing = [index for index in cramped if spans[index] < _MOST_SPANS[len(blocks[index].bases)]]
        if not growing:
            break
        for index in growing:
            spans[index] = min(spans[index] * cramped[index], _MOST_SPANS[len(blocks[index].bases)])
    for index in cramped:
        warn_limited(placed[index].bases[0])
    if spans and any(block.shape for block in placed):
        fitted = maximise(rows, placed, family)
    return AdditiveFit.of(fitted, rows, family, samples)


def _sized(block: Block, samples: dict[Any, Sample], spans: int) -> Block:
    bases = list(block.bases)
    for margin, name in enumerate(block.inputs):
        if is_unsized(bases[margin]):
            check_can_grow(bases[margin])
            bases[margin] = with_spans(bases[margin], samples[name], spans)
    return replace(block, bases=tuple(bases))


def _cramped(
    fitted: Likelihood,
    rows: Rows,
    family: str,
    samples: dict[Any, Sample],
    blocks: dict[int, Block],
    spans: dict[int, int],
) -> dict[int, int]:
    """The blocks that their knots limit, and the factor by which each should grow."""
    data: Any = rows.x
    cramped, working = {}, None
    if fitted.scores.deviance <= 1e-13 * fitted.scores.null_deviance or fitted.estimate.separated:
        return cramped
    for index, block in blocks.items():
        margins = zip(block.bases, block.inputs, strict=True)
        if all(spans[index] >= most_spans(basis, samples[name]) for basis, name in margins):
            continue
        shares = [
            fitted.estimate.answer.edf[part.own] for part in fitted.coordinates.parts if part.block is block
        ]
        if any(edf.sum() + 1 > CROWDED * (len(edf) + 1) for edf in shares):
            cramped[index] = 2
        if len(block.bases) == 1 and block.by is None and block.penalty and block.penalty.lam is None:
            sample, working = samples[block.inputs[0]], working or fitted.working(rows, family)
            alone = Rows(data[Key(block.inputs[0], False)], *working, None, sample.extent, rows.labels)
            with trial_fits():
                if getattr(block.penalty, "df", None) is None and misses_structure(
                    alone, block.bases[0], sample, family
                ):
                    cramped[index] = 4 if spans[index] <= FIRST_SPANS else 2
    return cramped
