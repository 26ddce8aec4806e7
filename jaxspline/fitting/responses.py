"""The checked rows of a model whose response may be of any family."""

from typing import Any

import numpy as np

from ..dispatch import Array, double_precision
from ..inputs import Rows, check_choice, check_rows
from ..solvers.families import FAMILIES
from ..tables import read_response


def family_rows(
    x: Any, y: Any, weights: Any, offset: Any, missing: str, family: str, boundary: Array | None = None
) -> Rows:
    check_choice("family", family, FAMILIES)
    return in_range(check_rows(x, read_response("y", y, family), weights, offset, missing, boundary), family)


def in_range(rows: Rows, family: str) -> Rows:
    """Refuse a response that the family cannot give. A Gaussian one takes in its offset."""
    with double_precision():
        y = rows.y
        if family == "gaussian":
            return (
                rows if rows.offset is None else rows._replace(y=y.astype(float) - rows.offset, offset=None)
            )
        bad, allowed = {
            "binomial": (
                (y < 0) | (y > 1),
                "between 0 and 1. For counts, pass successes / trials with weights=trials",
            ),
            "poisson": (y < 0, "0 or more"),
            "gamma": (y <= 0, "above 0"),
        }[family]
        bad = bad if rows.weights is None else bad & (rows.weights > 0)
        if not bad.any():
            return rows
        row = int(bad.argmax())
        given = row if rows.kept is None else np.flatnonzero(rows.kept)[row]
        name = "y" if rows.labels.y == "y" else f"y ({rows.labels.y!r})"
        raise ValueError(
            f"{name} is {float(y[row]):g} in row {given}, but a {family} response must be {allowed}."
        )
