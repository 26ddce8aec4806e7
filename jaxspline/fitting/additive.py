"""`fit_additive`."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from ..bases._sample import Sample
from ..core.additive import Additive, evaluate
from ..core.solution import Solution
from ..dispatch import cast, double_precision
from ..inputs import Rows
from ..model.likelihoods import AbstractLikelihood, read_family
from ..model.terms import Block, check_size
from ..tables import Encoded, Name
from ..threads import one_blas_thread
from ..trees import replace
from .additive_result import AdditiveFit
from .curves import data_of
from .formula import place_sized, read_blocks, samples_of, table_rows
from .lack_of_fit import misses_structure, working_rows
from .report import check_covered, check_rows_summed
from .sizing import Trial, grow, is_unsized, warn_limited


@one_blas_thread
def fit_additive(
    data: Any,
    y: Any,
    terms: Mapping[Any, Any],
    *,
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian",
    link: str | None = None,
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
        link: As in `fit`.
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
    likelihood = read_family(family, link)
    blocks = read_blocks(terms, data)
    rows = table_rows(data, y, blocks, weights, offset, missing, family)
    fitted = fit_blocks(rows, blocks, likelihood)
    return replace(fitted, offset_column=offset if isinstance(offset, str) else None)


def fit_blocks(rows: Rows, blocks: Sequence[Block], likelihood: AbstractLikelihood) -> AdditiveFit:
    """The blocks may still need their levels, a place or a size."""
    samples = samples_of(rows)
    blocks = [place_sized(_with_levels(block, rows.x), samples) for block in blocks]
    solution = None
    if any(is_unsized(basis) for block in blocks for basis in block.bases):
        trial, limited = grow(blocks, samples, lambda placed: _trial(rows, placed, likelihood, samples))
        for basis in limited:
            warn_limited(basis)
        blocks = [replace(free, shape=block.shape) for free, block in zip(trial.blocks, blocks, strict=True)]
        if not any(block.shape for block in blocks):
            solution = trial.solution
    model = Additive(tuple(blocks), rows.x.keys, likelihood)
    return AdditiveFit.of(model, solution or _solve(rows, model, samples), rows, samples)


def _with_levels(block: Block, table: Encoded) -> Block:
    return block if block.levels is None else replace(block, levels=table.levels_of(block.keys[-1]))


def _solve(rows: Rows, model: Additive, samples: Mapping[Name, Sample]) -> Solution:
    check_size(model.blocks)
    for block in model.blocks:
        for basis, name in zip(block.bases, block.inputs, strict=True):
            check_covered(basis, block.shape, samples[name].extent)
    solution = model.solve(data_of(rows), np.zeros(()))
    check_rows_summed(solution)
    return solution


def _trial(
    rows: Rows, blocks: list[Block], likelihood: AbstractLikelihood, samples: Mapping[Name, Sample]
) -> Trial:
    table: Encoded = rows.x
    model = Additive(tuple(blocks), table.keys, likelihood)
    solution = _solve(rows, model, samples)
    assert solution.part_edf is not None and solution.part_sizes is not None
    shares = (solution.part_edf + 1) / (solution.part_sizes + 1)
    is_own = [[part.block is block for part in model.parts] for block in blocks]

    @cache
    def working() -> Rows:
        with double_precision():
            columns = cast(table.columns, float)
            values = evaluate(blocks, table.keys, columns, model.coefficients(solution).coef)
        return working_rows(rows, values, likelihood)

    def misses(index: int) -> bool:
        block = blocks[index]
        sample = samples[block.inputs[0]]
        alone = working()._replace(x=table[block.keys[0]], extent=sample.extent)
        return misses_structure(alone, block.bases[0], sample, likelihood.known_scale)

    return Trial(blocks, solution, model.one(solution), [shares[own].max() for own in is_own], misses)
