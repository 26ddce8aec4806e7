"""The checked rows of a model whose response may be of any family."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ..dispatch import Array, double_precision, namespace
from ..exceptions import ResponseWarning, warn
from ..inputs import Rows, check_rows
from ..model.likelihoods import FAMILIES, read_family

# A count may be this far from a whole number, relative to its size, and still be one: float32's rounding.
_WHOLE_TOLERANCE = 1e-6


def family_rows(
    x: Any, y: Any, weights: Any, offset: Any, missing: str, family: str, boundary: Array | None = None
) -> Rows:
    likelihood = read_family(family)
    rows = check_rows(x, y, weights, offset, missing, boundary, is_binary=likelihood.is_binary)
    return in_range(rows, family)


def in_range(rows: Rows, family: str) -> Rows:
    """Refuse a response that the family cannot give. A Gaussian one takes in its offset."""
    likelihood = FAMILIES[family]
    if likelihood.is_quadratic:
        return _less_offset(rows)
    with double_precision():
        impossible = _live(rows, ~likelihood.allows(rows.y))
        if impossible.any():
            raise ValueError(
                f"{_first(rows, impossible)}, but a {family} response must be {likelihood.support}."
            )
        if likelihood.advice_on_fractions and not _is_weighted(rows):
            fractional = _live(rows, _is_fractional(rows.y))
            if fractional.any():
                warn(f"{_first(rows, fractional)}. {likelihood.advice_on_fractions}.", ResponseWarning)
    return rows


def _less_offset(rows: Rows) -> Rows:
    if rows.offset is None:
        return rows
    with double_precision():
        return rows._replace(y=rows.y.astype(float) - rows.offset, offset=None)


def _is_fractional(y: Float[Array, " n"]) -> Bool[Array, " n"]:
    y = y.astype(float, copy=False)
    return abs(y - namespace(y).round(y)) > _WHOLE_TOLERANCE * y


def _is_weighted(rows: Rows) -> bool:
    """Weights of 0 and 1 only say which rows count."""
    return rows.weights is not None and bool(_live(rows, rows.weights != 1).any())


def _live(rows: Rows, mask: Bool[Array, " n"]) -> Bool[Array, " n"]:
    """Without the rows of no weight."""
    if rows.weights is None:
        return mask
    return mask & (rows.weights > 0)


def _first(rows: Rows, mask: Bool[Array, " n"]) -> str:
    """The first of these responses, and its row as the user numbers it."""
    row = int(mask.argmax())
    given = row if rows.kept is None else np.flatnonzero(rows.kept)[row]
    name = "y" if rows.labels.y == "y" else f"y ({rows.labels.y!r})"
    return f"{name} is {float(rows.y[row]):g} in row {given}"
