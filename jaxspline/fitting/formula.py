"""From the `data`, `y` and `terms` of `fit_additive` to checked rows and placed blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..bases import Basis
from ..bases._basis import MAX_COLUMNS
from ..bases._sample import Sample
from ..dispatch import double_precision, is_jax, namespace
from ..inputs import (
    Labels,
    Rows,
    as_numbers,
    check_aligned,
    check_choice,
    check_columns,
    extent_of,
    refuse_tracers,
)
from ..solvers.design import block_starts
from ..solvers.families import FAMILIES
from ..solvers.penalties import Smooth
from ..solvers.shapes import read_shape
from ..solvers.terms import Block, Factor, Tensor, Term
from ..tables import Encoded, Key, column, columns_of, encode, holds_labels, read_response
from ..trees import replace
from .closed_form import cast_to_host
from .responses import in_range
from .unsized import is_unsized


def read_terms(terms: Any, data: Any) -> list[Block]:
    """Blocks whose bases are not placed, and whose levels, if they have any, are still an empty tuple."""
    if not isinstance(terms, Mapping) or not terms:
        raise TypeError(
            f'terms must map column names to terms, such as {{"age": BSpline()}}; got {terms!r:.80}.'
        )
    blocks = []
    for name, term in terms.items():
        name = int(name) if isinstance(name, np.integer) else name
        if isinstance(term, Factor):
            blocks.append(Block((), (), by=name, levels=()))
            continue
        term = term if isinstance(term, Term) else Term(term)
        bases = (term.basis.first, term.basis.second) if isinstance(term.basis, Tensor) else (term.basis,)
        inputs = name if isinstance(name, tuple) else (name,)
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
        has_levels = term.by is not None and (
            isinstance(terms.get(term.by), Factor) or _is_factor(data, term.by)
        )
        blocks.append(
            Block(
                cast_to_host(bases), inputs, cast_to_host(penalty), shape, term.by, () if has_levels else None
            )
        )
    return blocks


def _is_factor(data: Any, name: Any) -> bool:
    return (
        Key(name, False) not in data.keys
        if isinstance(data, Encoded)
        else holds_labels(column(columns_of(data), name))
    )


def table_rows(
    data: Any, y: Any, blocks: Sequence[Block], weights: Any, offset: Any, missing: str, family: str
) -> Rows:
    """Rows whose x is `Encoded`. The other arguments may be names of columns."""
    check_choice("family", family, FAMILIES)
    name, others = "y", {"weights": weights, "offset": offset}
    if is_new := not isinstance(data, Encoded):
        columns = columns_of(data)
        if isinstance(y, str | int):
            name, y = str(y), column(columns, y)
        others = {
            key: column(columns, value) if isinstance(value, str) else value for key, value in others.items()
        }
        keys = dict.fromkeys(key for block in blocks for key in block.keys)
        check_aligned(*(column(columns, key.name) for key in keys), y, *others.values())
        data = encode(columns, keys)
    refuse_tracers("fit_additive", "nn.TrainableSpline inside your own model", data, y, *others.values())
    argument = "y" if name == "y" else f"y ({name!r})"
    response = read_response(argument, y, family)
    labels = [f"{'factor' if key.is_factor else 'column'} {key.name!r}" for key in data.keys]
    given = {key: as_numbers(key, value) for key, value in others.items() if value is not None}
    checked, kept = check_columns(
        dict(zip(labels, data.columns, strict=True)) | {argument: response.values} | given, missing
    )
    data, weights = replace(data, columns=tuple(checked[label] for label in labels)), checked.get("weights")
    if is_new and (kept is not None or (is_jax(weights) and weights is not None)):
        data = _without_unused_levels(data, weights)
    x: Any = data
    return in_range(
        Rows(
            x,
            checked[argument],
            weights,
            checked.get("offset"),
            np.zeros(2),
            Labels(y=response.name or name),
            kept,
        ),
        family,
    )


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
