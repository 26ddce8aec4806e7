"""Checks and conversions of users' data and options."""

import datetime
import numbers
from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from .dispatch import Array, automatic, double_precision, is_jax, is_traced, jitted, namespace, to_host
from .exceptions import PrecisionWarning, warn

_DAY = np.timedelta64(1, "D")


class Column(NamedTuple):
    """One argument as numbers, and what is known of the form that it came in."""

    values: Array
    name: str | None = None
    dates: bool = False
    stored_as: Any = np.float64


def read(argument: str, data: Any) -> Column:
    """Host data become float64, with dates as days since 1970 and nulls as NaN. JAX arrays pass through."""
    if isinstance(data, Column):
        return data
    if isinstance(data, jax.Array):
        if jnp.iscomplexobj(data):
            raise TypeError(f"{argument} is complex. Pass its real and imaginary parts one at a time.")
        return Column(data, stored_as=data.dtype if jnp.issubdtype(data.dtype, jnp.floating) else np.float64)
    name = None
    if not isinstance(data, np.ndarray | np.generic | float | int | list | tuple):
        data, name = unwrap_series(data)
    if isinstance(data, list | tuple) and len(data) < 10_000 and is_traced(data):
        return Column(jnp.asarray(data))
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"{argument} has rows of different lengths. Pass a flat sequence.") from None
    if np.ma.is_masked(data):
        array = np.where(np.ma.getmaskarray(data), None, array.astype(object))  # pyright: ignore
    kind = array.dtype.kind
    if kind in "biuf":
        return Column(
            array.astype(float, copy=False), name, False, array.dtype if kind == "f" else np.float64
        )
    if kind in "mM":
        return Column(_days(array), name, kind == "M")
    items = np.asarray(data if kind in "US" else array, dtype=object).ravel()
    label = argument if name is None or repr(name) in argument else f"{argument} ({name!r})"
    values = np.array([_number(label, item, row) for row, item in enumerate(items)], float)
    dates = any(isinstance(item, datetime.date | np.datetime64) for item in items)
    return Column(values.reshape(array.shape), name, dates)


def as_numbers(argument: str, data: Any) -> Array:
    return read(argument, data).values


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
    if value.ndim or (not is_traced(value) and (value < 0 or (value == 0 and not or_zero))):
        raise ValueError(
            f"{argument} must be one number, {'0 or more' if or_zero else 'above 0'}; got {data}."
        )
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


def as_vector(argument: str, values: Array) -> Array:
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        hint = " For several predictors, use fit_additive." if argument == "x" and values.ndim == 2 else ""
        raise ValueError(f"{argument} must have shape (n,) or (n, 1); got {values.shape}.{hint}")
    return values


def check_lengths(**columns: Array | None) -> None:
    lengths = {name: len(values) for name, values in columns.items() if values is not None}
    if len(set(lengths.values())) > 1:
        told = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise ValueError(f"Every argument needs one value a row, but {told}.")


def check_aligned(*columns: Any) -> None:
    """Rows are matched by position, which is wrong for pandas columns that were sorted apart."""
    indexes = [column.index for column in columns if hasattr(getattr(column, "index", None), "equals")]
    for first, second in pairwise(indexes):
        if (
            not first.equals(second)
            and first.is_unique
            and len(first) == len(second)
            and first.isin(second).all()
        ):
            raise ValueError(
                "The arguments have the same index labels in different orders. Take them from one frame, "
                "or pass to_numpy() of each to match rows by position."
            )


def refuse_tracers(door: str, pure: str, *arguments: Any) -> None:
    # A long list of plain numbers is slow to flatten, and only its head could plausibly be traced.
    if is_traced([item[:100] if isinstance(item, list | tuple) else item for item in arguments]):
        raise TypeError(f"{door} checks concrete data, so it cannot run under jit, vmap or grad. Use {pure}.")


def snap(column: Column, boundary: Array | None) -> Array:
    """Round the ends as the data were rounded, so that float32(0.1) lies inside (0, 0.1)."""
    values = column.values
    if boundary is None or column.stored_as == np.float64 or is_jax((values, boundary)):
        return values
    for end in boundary:
        values = np.where(values == np.asarray(end).astype(column.stored_as), end, values)
    return values


def unwrap_series(data: Any) -> tuple[Any, str | None]:
    """A series of any frame library, or a frame of one column, as a NumPy array and a name."""
    series: Any = nw.from_native(data, allow_series=True, eager_only=True, pass_through=True)
    if isinstance(series, nw.DataFrame) and len(series.columns) == 1:
        series = series.get_column(series.columns[0])
    if not isinstance(series, nw.Series):
        return data, None
    name = series.name if isinstance(series.name, str) and series.name else None
    if (series.dtype.is_numeric() or series.dtype.is_boolean()) and series.dtype != nw.Float32:
        series = series.cast(nw.Float64)
    return series.to_numpy(), name


def _days(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "m":
        return np.asarray(times / _DAY)
    # Whole days apart from their fraction, so that one instant gives one number in every resolution.
    midnight = times.astype("datetime64[D]")
    return np.asarray((midnight - np.datetime64(0, "D")) / _DAY + (times - midnight) / _DAY)


def is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _number(argument: str, item: Any, row: int) -> float:
    if is_missing(item):
        return np.nan
    if isinstance(item, numbers.Real | Decimal | np.bool_) and not isinstance(item, np.timedelta64):
        return float(item)
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date | np.datetime64):
        return float(_days(np.asarray(np.datetime64(item))))
    if isinstance(item, datetime.timedelta | np.timedelta64):
        return float(_days(np.asarray(np.timedelta64(item))))
    raise TypeError(
        f"{argument} must hold real numbers or dates, but row {row} is {item!r:.60}. Convert it to numbers "
        "first."
    )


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
    y: Array
    weights: Array | None
    offset: Array | None
    extent: np.ndarray
    labels: Labels
    kept: Array | None = None

    def where(self, mask: np.ndarray) -> "Rows":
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
) -> Rows:
    predictor, response = read("x", x), read("y", y)
    columns = {"x": snap(predictor, boundary), "y": response.values}
    columns |= {
        name: as_numbers(name, data)
        for name, data in (("weights", weights), ("offset", offset))
        if data is not None
    }
    columns, kept = check_columns(columns, missing)
    extent = extent_of(columns["x"], columns.get("weights"))
    check_spread("x" if predictor.name is None else f"x ({predictor.name!r})", extent, predictor.stored_as)
    labels = Labels(predictor.name or "x", response.name or "y", predictor.dates)
    return Rows(
        columns["x"], columns["y"], columns.get("weights"), columns.get("offset"), extent, labels, kept
    )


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
        columns = {name: xp.asarray(automatic(values)) for name, values in columns.items()}
        weights = columns.get("weights")
        if all(xp.isfinite(values.sum()) for values in columns.values()) and (
            weights is None or weights.min() > 0
        ):
            return columns, None
        kept = xp.full_like(columns[first], True, dtype=bool) if weights is None else weights != 0
        if missing == "drop":
            for values in columns.values():
                kept &= ~xp.isnan(values)
        for name, values in columns.items():
            refuse_rows(
                name, kept & xp.isnan(values), "NaN or missing", 'Fill them in, or pass missing="drop".'
            )
            refuse_rows(name, kept & xp.isinf(values), "infinite", "Remove those rows.")
        if weights is not None:
            refuse_rows("weights", kept & (weights < 0), "negative", "Weights must be 0 or more.")
        if not kept.any():
            raise ValueError("There are no rows to fit: each one is missing a value or has zero weight.")
        if xp is np:
            return {name: values[kept] for name, values in columns.items()}, kept
        columns = {name: jnp.where(kept, values, 0) for name, values in columns.items()}
        return {"weights": kept.astype(jnp.float32)} | columns, None


def refuse_rows(argument: str, bad: Array, fault: str, remedy: str) -> None:
    if count := int(bad.sum()):
        rows = "1 row" if count == 1 else f"{count:,} rows"
        raise ValueError(f"{argument} is {fault} in {rows}, first in row {int(bad.argmax())}. {remedy}")


def extent_of(x: Any, weights: Array | None = None) -> np.ndarray:
    if not isinstance(x, jax.Array | np.ndarray):
        return np.zeros(2)
    if not is_jax(x):
        return np.array([x.min(initial=np.inf), x.max(initial=-np.inf)])
    with double_precision():
        return to_host(jitted(live_extent)(x, weights)).astype(float)


def live_extent(x: Array, weights: Array | None) -> Array:
    """The least and the greatest x among rows of positive weight."""
    xp = namespace(x, weights)
    x, live = x * 1.0, True if weights is None else weights > 0
    return xp.stack([xp.min(x, where=live, initial=np.inf), xp.max(x, where=live, initial=-np.inf)])


def check_spread(argument: str, extent: np.ndarray, stored_as: Any) -> None:
    low, high = extent
    step = float(jnp.finfo(stored_as).eps) * max(abs(low), abs(high))
    if 0 < high - low < 1000 * step and jnp.finfo(stored_as).bits >= 32:
        warn(
            f"{argument} is stored as {np.dtype(stored_as)}, which holds only about "
            f"{(high - low) / step:.0f} steps between {low:.17g} and {high:.17g}. "
            "Subtract its start before converting it to floats.",
            PrecisionWarning,
        )
