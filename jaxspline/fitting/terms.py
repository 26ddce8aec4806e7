"""From the `data`, `y` and `terms` of `fit_additive` to checked rows and placed blocks."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from ..bases._sample import Sample
from ..columns import spells_number, unwrap
from ..dispatch import Array, double_precision, is_jax, namespace
from ..factors import holds_labels, plain, read_factor, read_response
from ..inputs import (
    Labels,
    Rows,
    check_columns,
    check_spread,
    extent_of,
    read_given,
    refuse_tracers,
)
from ..model.likelihoods import read_family
from ..model.terms import Block, read_terms
from ..tables import Encoded, Key, Name, column, columns_of, encode, is_name
from ..trees import replace
from .curves import cast_to_host
from .responses import in_range
from .sizing import is_unsized

# Text is taken for numbers if fewer than this share of its different values are words.
_STRAY_WORDS = 0.1


def read_blocks(terms: Any, data: Any) -> list[Block]:
    """As `read_terms`, on the host, for a front door."""
    blocks = read_terms(terms, partial(_is_factor, data))
    refuse_tracers("fit_additive", "estimate", blocks)
    return cast_to_host(blocks)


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
    likelihood = read_family(family)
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
    refuse_tracers("fit_additive", "estimate", *used, y, weights, offset)

    encoded, stored_as = encode(columns, keys, ends_of(blocks), y=y, weights=weights, offset=offset)
    argument = "y" if name == "y" else f"y ({name!r})"
    response = read_response(argument, y, is_binary=likelihood.is_binary)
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


def _without_unused_levels(data: Encoded, weights: Array | None) -> Encoded:
    columns = list(data.columns)
    levels = list(data.levels)
    xp = namespace(columns)
    with double_precision():
        for index, names in enumerate(data.levels):
            if names is None:
                continue
            codes = columns[index].astype(int)
            used = np.asarray(xp.bincount(codes, weights, minlength=len(names))) > 0
            new_codes = np.maximum(used.cumsum() - 1.0, 0)
            columns[index] = xp.asarray(new_codes)[codes]
            levels[index] = tuple(compress(names, used))
    return replace(data, columns=tuple(columns), levels=tuple(levels))


def samples_of(rows: Rows) -> dict[Name, Sample]:
    data = rows.x
    assert isinstance(data, Encoded)
    return {
        key.name: Sample(values, extent_of(values, rows.weights), f"column {key.name!r}", rows.weights)
        for key, values in zip(data.keys, data.columns, strict=True)
        if not key.is_factor
    }


def place_sized(block: Block, samples: Mapping[Name, Sample]) -> Block:
    """With the knots of every basis that has a size."""
    bases = list(block.bases)
    for margin, name in enumerate(block.inputs):
        if not is_unsized(bases[margin]):
            bases[margin] = bases[margin].place_on(samples[name])
    return replace(block, bases=tuple(bases))
