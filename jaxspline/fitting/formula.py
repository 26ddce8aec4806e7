"""From the `data`, `y` and `terms` of `fit_additive` to checked rows and placed blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..bases import Basis
from ..bases._basis import MAX_COLUMNS
from ..bases._sample import Sample
from ..columns import spells_number, unwrap
from ..dispatch import Array, double_precision, is_jax, namespace
from ..factors import holds_labels, plain, read_factor, read_response
from ..inputs import (
    Labels,
    Rows,
    check_choice,
    check_columns,
    check_spread,
    extent_of,
    read_given,
    refuse_tracers,
)
from ..solvers.design import block_starts
from ..solvers.families import FAMILIES
from ..solvers.penalties import Smooth
from ..solvers.shapes import read_shape
from ..solvers.terms import Block, Factor, Tensor, Term
from ..tables import Encoded, Key, Name, column, columns_of, encode, is_name
from ..trees import replace
from .closed_form import cast_to_host
from .responses import in_range
from .unsized import is_unsized

# Text is taken for numbers if fewer than this share of its different values are words.
_STRAY_WORDS = 0.1


def read_terms(terms: Any, data: Any) -> list[Block]:
    """Blocks whose bases are not placed, and whose levels, if they have any, are still an empty tuple."""
    if not isinstance(terms, Mapping) or not terms:
        raise TypeError(
            f'terms must map column names to terms, such as {{"age": BSpline()}}; got {terms!r:.80}.'
        )
    factors = {plain(name) for name, term in terms.items() if isinstance(term, Factor)}
    blocks = []
    for name, term in terms.items():
        if isinstance(term, Factor):
            blocks.append(Block((), (), by=plain(name), levels=()))
            continue
        term = term if isinstance(term, Term) else Term(term)
        bases = (term.basis.first, term.basis.second) if isinstance(term.basis, Tensor) else (term.basis,)
        inputs = tuple(map(plain, name if isinstance(name, tuple) else (name,)))
        if len(inputs) != len(bases):
            raise ValueError(
                f"terms[{name!r}]: a Tensor goes with a pair of column names, and a basis with one."
            )
        refuse_tracers("fit_additive", "nn.TrainableSpline inside your own model", bases, term.penalty)
        smoothed = any(basis.df is None for basis in bases)
        penalty: Any = Smooth() if term.penalty is None and smoothed else term.penalty
        shape = read_shape(term.shape)
        if "nonnegative" in shape and (len(terms) > 1 or term.by is not None):
            raise ValueError(
                f"terms[{name!r}] is centred, so it cannot be nonnegative. Use a family with a log link."
            )
        if getattr(penalty, "by", "") == "gcv" and (len(terms) > 1 or len(bases) > 1 or term.by is not None):
            raise ValueError(f'terms[{name!r}]: several lams are chosen together by REML. Drop by="gcv".')
        by = None if term.by is None else plain(term.by)
        has_levels = by is not None and (by in factors or _is_factor(data, by))
        levels = () if has_levels else None
        blocks.append(Block(cast_to_host(bases), inputs, cast_to_host(penalty), shape, by, levels))
    return blocks


def _is_factor(data: Any, name: Name) -> bool:
    """Whether a `by` column that is not a `Factor` term holds labels."""
    argument = f"column {name!r}"
    values = column(columns_of(data), name)
    if not holds_labels(argument, values):
        return False
    if unwrap(argument, values).categories is not None:
        return True
    # Numbers that a few bad cells have made text are not labels. Reading them as numbers names such a cell.
    _, levels = read_factor(argument, values, most=None)
    words = sum(isinstance(level, str) and not spells_number(level) for level in levels)
    return not 0 < words < _STRAY_WORDS * len(levels)


def ends_of(blocks: Sequence[Block]) -> dict[Name, Array]:
    """The boundary of each column that has one."""
    return {
        name: basis.boundary
        for block in blocks
        for name, basis in zip(block.inputs, block.bases, strict=True)
        if basis.boundary is not None
    }


def table_rows(
    data: Any, y: Any, blocks: Sequence[Block], weights: Any, offset: Any, missing: str, family: str
) -> Rows:
    """Rows whose x is `Encoded`. The other arguments may be names of columns."""
    check_choice("family", family, FAMILIES)
    columns = columns_of(data)
    name = "y"
    if is_name(y):
        name = str(plain(y))
        y = column(columns, y)
    if isinstance(weights, str):
        weights = column(columns, weights)
    if isinstance(offset, str):
        offset = column(columns, offset)
    keys = dict.fromkeys(key for block in blocks for key in block.keys)
    used = [column(columns, key.name) for key in keys]
    refuse_tracers("fit_additive", "nn.TrainableSpline inside your own model", *used, y, weights, offset)

    encoded, stored_as = encode(columns, keys, ends_of(blocks), y=y, weights=weights, offset=offset)
    argument = "y" if name == "y" else f"y ({name!r})"
    response = read_response(argument, y, family)
    predictors = {_argument(key): encoded[key] for key in keys}
    others = {argument: response.values} | read_given(weights=weights, offset=offset)
    checked, kept = check_columns(predictors | others, missing)
    weights = checked.get("weights")
    encoded = replace(encoded, columns=tuple(checked[label] for label in predictors))
    for key, dtype in stored_as.items():
        check_spread(_argument(key), extent_of(encoded[key], weights), dtype)
    if kept is not None or is_jax(weights):
        encoded = _without_unused_levels(encoded, weights)
    labels = Labels(y=response.name or name)
    rows = Rows(encoded, checked[argument], weights, checked.get("offset"), np.zeros(2), labels, kept)
    return in_range(rows, family)


def _argument(key: Key) -> str:
    return f"factor {key.name!r}" if key.is_factor else f"column {key.name!r}"


def _without_unused_levels(data: Encoded, weights: Any) -> Encoded:
    columns, levels = list(data.columns), list(data.levels)
    with double_precision():
        for index, names in enumerate(data.levels):
            if names is not None:
                xp, codes = namespace(columns), columns[index].astype(int)
                used = np.asarray(xp.bincount(codes, weights, minlength=len(names))) > 0
                columns[index] = xp.asarray(np.maximum(used.cumsum() - 1.0, 0))[codes]
                levels[index] = tuple(name for name, is_used in zip(names, used, strict=True) if is_used)
    return replace(data, columns=tuple(columns), levels=tuple(levels))


def samples_of(rows: Rows) -> dict[Any, Sample]:
    data: Any = rows.x
    return {
        key.name: Sample(values, extent_of(values, rows.weights), f"column {key.name!r}", rows.weights)
        for key, values in zip(data.keys, data.columns, strict=True)
        if not key.is_factor
    }


def place_sized(block: Block, samples: dict[Any, Sample]) -> Block:
    """With the knots of every basis that has a size."""
    pairs = zip(block.bases, block.inputs, strict=True)
    bases: tuple[Basis, ...] = tuple(
        basis if is_unsized(basis) else basis.place_on(samples[name]) for basis, name in pairs
    )
    return replace(block, bases=bases)


def check_size(blocks: Sequence[Block]) -> None:
    if (columns := block_starts(blocks)[-1]) > MAX_COLUMNS:
        raise ValueError(
            f"terms have {columns:,} columns, past the limit of {MAX_COLUMNS:,}. Use fewer knots or levels."
        )
