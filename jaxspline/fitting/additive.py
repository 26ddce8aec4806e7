"""`fit_additive`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from ..bases._sample import Sample
from ..core.additive import Additive, evaluate
from ..core.equations import RowSums
from ..core.solution import Solution
from ..dispatch import cast, double_precision
from ..inputs import Rows
from ..model.likelihoods import AbstractLikelihood, read_family
from ..model.terms import Block, Factor, Tensor, Term, check_size
from ..tables import Encoded, Name, column, columns_of
from ..threads import one_blas_thread
from ..trees import replace
from .additive_result import AdditiveFit
from .curves import data_of
from .fitter import AbstractFitter, carried_by
from .lack_of_fit import misses_structure, working_rows
from .report import check_covered, check_rows_summed
from .sizing import Trial, grow, is_unsized, warn_limited
from .terms import place_sized, read_blocks, samples_of, table_rows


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

    return Trial(blocks, solution, model.one(solution), [float(shares[own].max()) for own in is_own], misses)


@carried_by(fit_additive)
class AdditiveFitter(AbstractFitter[list[Block]]):
    """A candidate is a dict of terms."""

    def read(self, candidate: Any) -> list[Block]:
        if self.options.get("penalty") is not None:
            raise TypeError("fit_additive takes penalties and shapes in each Term, and not as options.")
        return read_blocks(candidate, self.x)

    def check_rows(self, candidates: Sequence[list[Block]]) -> Rows:
        blocks = [block for candidate in candidates for block in candidate]
        weights = self.options.get("weights")
        offset = self.options.get("offset")
        missing = self.options.get("missing", "raise")
        return table_rows(self.x, self.y, blocks, weights, offset, missing, self.likelihood.name)

    def placer(self, rows: Rows) -> Callable[[list[Block]], list[Block]]:
        samples = samples_of(rows)
        return lambda blocks: [place_sized(block, samples) for block in blocks]

    def fit(self, rows: Rows, candidate: list[Block], sums: RowSums | None = None) -> AdditiveFit:
        return self._noted(fit_blocks(rows, candidate, self.likelihood))

    def call(self, rows: Rows, candidate: list[Block]) -> AdditiveFit:
        terms = dict(map(_as_term, candidate))
        data = self.given_predictors(rows)
        return self._noted(self.function(data, rows.y, terms, **self.options_for(rows)))

    def _noted(self, fitted: AdditiveFit) -> AdditiveFit:
        offset = self.options.get("offset")
        return replace(fitted, offset_column=offset if isinstance(offset, str) else None)

    def describe(self, candidate: list[Block]) -> str:
        return " + ".join(map(_describe_block, candidate))

    def named_columns(self, rows: Rows) -> dict[str, Any]:
        columns = columns_of(self.x)
        return {f"column {key.name!r}": column(columns, key.name) for key in rows.x.keys}

    def row_labels(self, labels: Any) -> Any:
        return column(columns_of(self.x), labels) if isinstance(labels, str) else labels

    def given_predictors(self, rows: Rows) -> dict[Name, Any]:
        table: Encoded = rows.x
        columns = {}
        for key, values, levels in zip(table.keys, table.columns, table.levels, strict=True):
            if levels is not None:
                values = np.array(levels, object)[np.asarray(values, int)]
            columns[key.name] = values
        return columns


def _as_term(block: Block) -> tuple[Any, Term | Factor]:
    """The key and the value that a user would write."""
    if not block.bases:
        return block.by, Factor()
    if len(block.bases) == 1:
        return block.inputs[0], Term(block.bases[0], penalty=block.penalty, shape=block.shape, by=block.by)
    return block.inputs, Term(Tensor(*block.bases), penalty=block.penalty, by=block.by)


def _describe_block(block: Block) -> str:
    if not block.bases:
        return str(block.by)
    options = [*map(repr, block.bases), *block.shape]
    if block.by is not None:
        options.append(f"by={block.by!r}")
    return f"{':'.join(map(str, block.inputs))}[{', '.join(options)}]"
