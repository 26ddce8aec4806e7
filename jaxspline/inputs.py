"""Checks of users' options, and of the rows that a fit is given."""

import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import DTypeLike

from .columns import Column, as_numbers, as_vector, check_aligned, check_lengths, described, read, snap
from .dispatch import (
    Array,
    double_precision,
    is_jax,
    is_traced,
    jitted,
    namespace,
    to_host,
    with_auto_sharding,
)
from .exceptions import PrecisionWarning, warn
from .factors import read_response

# A column whose floats can take fewer values than this over its range has lost digits that matter.
_FEWEST_STEPS = 1000
# A long list of plain numbers is slow to flatten, and only its head could plausibly be traced.
_TRACED_HEAD = 100


def as_parameter(argument: str, data: Any) -> Array:
    """Knots, ends and the like: a finite float64 copy on the host, unless they are being traced."""
    values = as_numbers(argument, data)
    if is_traced(values):
        return values
    values = np.array(values, float)
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} must be finite, but holds {values[~np.isfinite(values)].flat[0]}.")
    return values


def as_positive(argument: str, data: Any, *, or_zero: bool = False) -> Array:
    value = as_parameter(argument, data)
    is_allowed = not value.ndim and (is_traced(value) or value > 0 or (or_zero and value == 0))
    if not is_allowed:
        bound = "0 or more" if or_zero else "above 0"
        raise ValueError(f"{argument} must be one number, {bound}; got {data}.")
    return value


def as_count(argument: str, value: Any, low: int = 0, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value).is_integer():
        raise TypeError(f"{argument} must be a whole number; got {value!r}.")
    count = int(float(value))
    if count < low:
        raise ValueError(f"{argument} must be at least {low}; got {count}.")
    if high is not None and count > high:
        raise ValueError(f"{argument} is limited to {high:,}; got {count:,}. Choose a smaller one.")
    return count


def check_choice(argument: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def refuse_tracers(door: str, pure: str, *arguments: Any) -> None:
    heads = [item[:_TRACED_HEAD] if isinstance(item, list | tuple) else item for item in arguments]
    if is_traced(heads):
        raise TypeError(f"{door} checks concrete data, so it cannot run under jit, vmap or grad. Use {pure}.")


class Labels(NamedTuple):
    """What summaries and plots call the data."""

    x: str = "x"
    y: str = "y"
    dates: bool = False


class Rows(NamedTuple):
    """Checked data: finite, of one length, all on the host or all on a device.

    Dropped rows are gone from host arrays. On a device they stay, as finite rows of zero weight.
    For an additive model x is a pytree of columns, and `extent` is not used.
    """

    x: Any
    y: Float[Array, " n"]
    weights: Float[Array, " n"] | None
    offset: Float[Array, " n"] | None
    extent: Float[np.ndarray, " 2"]
    labels: Labels
    kept: Bool[Array, " given"] | None = None

    def where(self, mask: Bool[np.ndarray, " n"]) -> "Rows":
        """Some of the rows. On a device the others stay, with zero weight, so that no shape changes."""
        if is_jax(self.y):
            with double_precision():
                weights = jnp.where(mask, 1.0 if self.weights is None else self.weights, 0)
            return self._replace(weights=weights, extent=extent_of(self.x, weights), kept=None)
        x, y, weights, offset = jax.tree.map(lambda column: column[mask], self[:4])
        return Rows(x, y, weights, offset, extent_of(x), self.labels)


def check_rows(
    x: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    boundary: Array | None = None,
    *,
    is_binary: bool = False,
) -> Rows:
    check_aligned(x=x, y=y, weights=weights, offset=offset)
    predictor = read("x", x)
    response = read_response("y", y, is_binary=is_binary)
    columns = {"x": snap(predictor, boundary), "y": response.values}
    columns, kept = check_columns(columns | read_given(weights=weights, offset=offset), missing)
    weights = columns.get("weights")
    extent = extent_of(columns["x"], weights)
    check_spread(described("x", predictor.name), extent, predictor.stored_as)
    labels = Labels(predictor.name or "x", response.name or "y", predictor.dates)
    return Rows(columns["x"], columns["y"], weights, columns.get("offset"), extent, labels, kept)


def check_predictor(x: Any) -> tuple[Column, np.ndarray]:
    """An x that comes with no y, checked, and its extent."""
    predictor = read("x", x)
    columns, _ = check_columns({"x": predictor.values}, "raise")
    extent = extent_of(columns["x"])
    check_spread(described("x", predictor.name), extent, predictor.stored_as)
    return predictor._replace(values=columns["x"]), extent


def read_given(**arguments: Any) -> dict[str, Array]:
    """Those arguments that are not None, as numbers."""
    return {name: as_numbers(name, data) for name, data in arguments.items() if data is not None}


def check_columns(columns: dict[str, Array], missing: str) -> tuple[dict[str, Array], Array | None]:
    """Refuse or drop what cannot be fitted. Returns the columns, and the mask of kept rows if some went."""
    check_choice("missing", missing, ("raise", "drop"))
    columns = {name: as_vector(name, values) for name, values in columns.items()}
    check_lengths(**columns)
    first = next(iter(columns))
    if not len(columns[first]):
        raise ValueError("There are no rows to fit.")
    xp = namespace(columns)
    with double_precision(), np.errstate(invalid="ignore", over="ignore"):
        columns = {name: xp.asarray(with_auto_sharding(values)) for name, values in columns.items()}
        weights = columns.get("weights")
        are_finite = all(xp.isfinite(values.sum()) for values in columns.values())
        if are_finite and (weights is None or weights.min() > 0):
            return columns, None
        kept = _kept_rows(columns, missing)
        if xp is np:
            return {name: values[kept] for name, values in columns.items()}, kept
        columns = {name: jnp.where(kept, values, 0) for name, values in columns.items()}
        return {"weights": kept.astype(jnp.float32)} | columns, None


def _kept_rows(columns: dict[str, Array], missing: str) -> Bool[Array, " n"]:
    """Those of some weight and, if `missing` is "drop", with no NaN. Any other fault in them is refused."""
    xp = namespace(columns)
    weights = columns.get("weights")
    kept = xp.full_like(next(iter(columns.values())), True, dtype=bool)
    if weights is not None:
        kept &= weights != 0
    if missing == "drop":
        for values in columns.values():
            kept &= ~xp.isnan(values)
    for name, values in columns.items():
        refuse_rows(name, kept & xp.isnan(values), "NaN or missing", 'Fill them in, or pass missing="drop".')
        refuse_rows(name, kept & xp.isinf(values), "infinite", "Remove those rows.")
    if weights is not None:
        refuse_rows("weights", kept & (weights < 0), "negative", "Weights must be 0 or more.")
    if not kept.any():
        raise ValueError("There are no rows to fit: each one is missing a value or has zero weight.")
    return kept


def refuse_rows(argument: str, bad: Bool[Array, " n"], fault: str, remedy: str) -> None:
    count = int(bad.sum())
    if count:
        rows = "1 row" if count == 1 else f"{count:,} rows"
        raise ValueError(f"{argument} is {fault} in {rows}, first in row {int(bad.argmax())}. {remedy}")


def extent_of(x: Any, weights: Array | None = None) -> np.ndarray:
    if not isinstance(x, jax.Array | np.ndarray):
        return np.zeros(2)
    if not is_jax(x):
        return np.array([x.min(initial=np.inf), x.max(initial=-np.inf)])
    with double_precision():
        return to_host(jitted(live_extent)(x, weights)).astype(float)


def live_extent(x: Float[Array, " n"], weights: Float[Array, " n"] | None) -> Float[Array, " 2"]:
    """The least and the greatest x among rows of positive weight."""
    xp = namespace(x, weights)
    # Whole numbers become floats, which can start from infinity.
    x = x * 1.0
    live = True if weights is None else weights > 0
    least = xp.min(x, where=live, initial=np.inf)
    greatest = xp.max(x, where=live, initial=-np.inf)
    return xp.stack([least, greatest])


def check_spread(argument: str, extent: np.ndarray, stored_as: DTypeLike) -> None:
    low, high = extent
    precision = jnp.finfo(stored_as)
    step = float(precision.eps) * max(abs(low), abs(high))
    if 0 < high - low < _FEWEST_STEPS * step and precision.bits >= 32:
        warn(
            f"{argument} is stored as {np.dtype(stored_as)}, which holds only about "
            f"{(high - low) / step:.0f} steps between {low:.17g} and {high:.17g}. "
            "Subtract its start before converting it to floats.",
            PrecisionWarning,
        )
