"""The checked rows of many curves, on the host: a table with a column for each, or long columns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import narwhals.stable.v2 as nw
import numpy as np
from jaxtyping import Bool, Float, Int

from ..bases._sample import Sample
from ..columns import (
    Column,
    as_narwhals,
    check_aligned,
    check_lengths,
    described,
    flattened,
    read,
    snap,
)
from ..core.passes import Data
from ..dispatch import Array, bucket, pad
from ..factors import Level, plain, read_factor, read_response
from ..inputs import Labels, Rows, check_choice, check_columns, check_spread, extent_of, read_given
from ..model.likelihoods import AbstractLikelihood
from .responses import family_rows, in_range

Indices = Int[np.ndarray, " members"]


@dataclass(frozen=True)
class Panel(ABC):
    """The rows of all the curves.

    Attributes:
        labels: One for each curve.
        lengths: How many rows each curve takes up in a batch.
        extents: The least and the greatest x of each curve; inf and -inf if it has no rows.
    """

    rows: Rows
    labels: tuple[Level, ...]
    lengths: Int[np.ndarray, " curves"]
    extents: Float[np.ndarray, "curves 2"]

    @property
    def sample(self) -> Sample:
        return Sample(self.rows.x, self.rows.extent, self.rows.labels.x)

    @property
    def fittable(self) -> Indices:
        """The curves that have two distinct x."""
        return np.flatnonzero(self.extents[:, 0] < self.extents[:, 1])

    @abstractmethod
    def rows_of(self, curve: int) -> Rows:
        """As `fit` would have read them."""

    @abstractmethod
    def padded_length(self, longest: int) -> int: ...

    @abstractmethod
    def batch(self, members: Indices, length: int) -> Data:
        """Padded with zero weights. Only what differs between curves has a leading axis."""


class WidePanel(Panel):
    """One x. Each other column is of shape (n, curves) or, if the curves share it, (n,)."""

    def rows_of(self, curve: int) -> Rows:
        y, weights, offset = jax.tree.map(lambda values: _own(values, curve), self.rows[1:4])
        rows = self.rows._replace(y=y, weights=weights, offset=offset)
        return rows.where(np.full(len(y), True) if weights is None else weights > 0)

    def padded_length(self, longest: int) -> int:
        return bucket(longest)

    def batch(self, members: Indices, length: int) -> Data:
        def padded(values: np.ndarray) -> np.ndarray:
            return pad(values, length) if values.ndim == 1 else pad(values[:, members].T, None, length)

        rows = self.rows
        weights = np.ones(len(rows.x)) if rows.weights is None else rows.weights
        x = pad(rows.x, length, fill=rows.x[0])
        return Data((x,), *jax.tree.map(padded, (rows.y, weights, rows.offset)))


@dataclass(frozen=True)
class LongPanel(Panel):
    """Columns in which each curve's rows stand together."""

    starts: Int[np.ndarray, " curves"]

    def rows_of(self, curve: int) -> Rows:
        own = slice(self.starts[curve], self.starts[curve] + self.lengths[curve])
        x, y, weights, offset = jax.tree.map(lambda values: values[own], self.rows[:4])
        return Rows(x, y, weights, offset, self.extents[curve], self.rows.labels)

    def padded_length(self, longest: int) -> int:
        return max(32, 1 << (longest - 1).bit_length())

    def batch(self, members: Indices, length: int) -> Data:
        steps = np.arange(length)
        lengths = self.lengths[members, None]
        places = self.starts[members, None] + np.minimum(steps, lengths - 1)
        x, y, weights, offset = jax.tree.map(lambda values: values[places], self.rows[:4])
        weights = np.where(steps < lengths, 1.0 if weights is None else weights, 0.0)
        return Data((x,), y, weights, offset)


def read_panel(
    x: Any,
    y: Any,
    groups: Any,
    weights: Any,
    offset: Any,
    missing: str,
    likelihood: AbstractLikelihood,
    boundary: Array | None,
) -> Panel:
    check_choice("missing", missing, ("raise", "drop"))
    check_aligned(x=x, y=y, groups=groups, weights=weights, offset=offset)
    predictor = _on_host(read("x", x))
    response = _on_host(read_response("y", y, is_binary=likelihood.is_binary))
    names = Labels(predictor.name or "x", response.name or "y", predictor.dates)
    columns = {"x": snap(predictor, boundary), "y": response.values}
    for argument, values in read_given(weights=weights, offset=offset).items():
        columns[argument] = np.asarray(values, float)
    if flattened(columns["x"]).ndim != 1:
        raise ValueError(
            f"x must have shape (n,); got {columns['x'].shape}. If each curve has its own x, pass long "
            "columns with groups=."
        )
    if groups is None:
        labels = _column_labels(y, response.values, weights=weights, offset=offset)
        panel = _wide_panel(columns, labels, names, missing, likelihood)
    else:
        panel = _long_panel(columns, groups, names, missing, likelihood)
    check_spread(described("x", predictor.name), panel.rows.extent, predictor.stored_as)
    return panel


def _on_host(column: Column) -> Column:
    return column._replace(values=np.asarray(column.values, float))


def _long_panel(
    columns: dict[str, Any], groups: Any, names: Labels, missing: str, likelihood: AbstractLikelihood
) -> LongPanel:
    codes, labels = read_factor("groups", groups, most=None)
    columns, kept = check_columns(columns | {"groups": np.asarray(codes)}, missing)
    x = columns["x"]
    rows = Rows(x, columns["y"], columns.get("weights"), columns.get("offset"), extent_of(x), names, kept)
    rows = in_range(rows, likelihood.name)

    codes = columns["groups"].astype(np.min_scalar_type(len(labels)))
    if (codes[1:] < codes[:-1]).any():
        order = np.argsort(codes, kind="stable")
        x, y, weights, offset = jax.tree.map(lambda values: values[order], rows[:4])
        rows = Rows(x, y, weights, offset, rows.extent, names)
    lengths = np.bincount(codes, minlength=len(labels))
    starts = lengths.cumsum() - lengths
    has_rows = lengths > 0
    extents = np.tile([np.inf, -np.inf], (len(labels), 1))
    extents[has_rows, 0] = np.minimum.reduceat(rows.x, starts[has_rows])
    extents[has_rows, 1] = np.maximum.reduceat(rows.x, starts[has_rows])
    return LongPanel(rows, labels, lengths, extents, starts)


def _column_labels(y: Any, values: Array, **beside: Any) -> tuple[Level, ...]:
    """A frame's column names, or else the columns' indices."""
    labels = _frame_names("y", y)
    if labels is None:
        if values.ndim != 2:
            raise ValueError(
                f"y must have a column for each curve, in shape (n, curves); got {values.shape}. For long "
                "columns pass groups=, and for one curve use fit."
            )
        return tuple(range(values.shape[1]))
    for argument, data in beside.items():
        own = _frame_names(argument, data)
        if own is not None and own != labels and set(own) == set(labels):
            raise ValueError(f"y and {argument} have the same columns in different orders. Reorder one.")
    return labels


def _frame_names(argument: str, data: Any) -> tuple[Level, ...] | None:
    frame = as_narwhals(argument, data)
    return tuple(map(plain, frame.columns)) if isinstance(frame, nw.DataFrame) else None


def _wide_panel(
    columns: dict[str, Any],
    labels: tuple[Level, ...],
    names: Labels,
    missing: str,
    likelihood: AbstractLikelihood,
) -> WidePanel:
    columns = _as_tables(columns, len(labels))
    is_live = _live_cells(columns, missing)
    _check_cells(columns, is_live, labels, missing, likelihood)

    is_used = is_live.any(1)
    if not is_used.any():
        raise ValueError("There are no rows to fit: each one is missing a value or has zero weight.")
    if not is_used.all():
        columns = {argument: values[is_used] for argument, values in columns.items()}
        is_live = is_live[is_used]
    x = columns["x"]
    y = columns["y"]
    weights = columns.get("weights")
    offset = columns.get("offset")
    extents = np.tile(extent_of(x), (len(labels), 1))
    if not is_live.all():
        weights = np.where(is_live, 1.0 if weights is None else _as_cells(weights), 0.0)
        cells = np.broadcast_to(x[:, None], y.shape)
        extents[:, 0] = cells.min(0, where=is_live, initial=np.inf)
        extents[:, 1] = cells.max(0, where=is_live, initial=-np.inf)
    if likelihood.is_quadratic and offset is not None:
        with np.errstate(invalid="ignore"):
            y = y - _as_cells(offset)
        offset = None
    rows = Rows(x, y, weights, offset, extent_of(x), names)
    return WidePanel(rows, labels, np.full(len(labels), len(x)), extents)


def _as_tables(columns: dict[str, Any], curves: int) -> dict[str, np.ndarray]:
    """y of shape (n, curves), and the others of that shape or (n,)."""
    if not curves:
        raise ValueError("y has no columns, so there are no curves to fit.")
    tables = {argument: np.asarray(flattened(values)) for argument, values in columns.items()}
    tables["y"] = _as_cells(columns["y"])
    rows = len(tables["x"])
    if curves == rows != len(tables["y"]):
        raise ValueError(f"y must have shape (n, curves), and x has {rows:,} rows. Pass the transpose of y.")
    for argument, values in tables.items():
        if values.ndim != 1 and values.shape[1:] != (curves,):
            raise ValueError(
                f"{argument} must have shape ({rows},), for all curves alike, or ({rows}, {curves}); got "
                f"{values.shape}."
            )
    check_lengths(**tables)
    return tables


def _as_cells(values: np.ndarray) -> np.ndarray:
    return values[:, None] if values.ndim == 1 else values


def _own(values: np.ndarray, curve: int) -> np.ndarray:
    return values if values.ndim == 1 else values[:, curve]


def _live_cells(columns: dict[str, np.ndarray], missing: str) -> Bool[np.ndarray, "n curves"]:
    is_live = np.full(columns["y"].shape, True)
    if "weights" in columns:
        is_live &= _as_cells(columns["weights"] != 0)
    if missing == "drop":
        for values in columns.values():
            is_live &= _as_cells(~np.isnan(values))
    return is_live


def _check_cells(
    columns: dict[str, np.ndarray],
    is_live: Bool[np.ndarray, "n curves"],
    labels: tuple[Level, ...],
    missing: str,
    likelihood: AbstractLikelihood,
) -> None:
    """Find the first curve that `fit` would refuse or warn of, and let its checks say why."""

    def check_first(is_suspect: np.ndarray) -> None:
        suspects = np.flatnonzero((is_suspect & is_live).any(0))
        if not len(suspects):
            return
        own = {argument: _own(values, suspects[0]) for argument, values in columns.items()}
        try:
            family_rows(own["x"], own["y"], own.get("weights"), own.get("offset"), missing, likelihood.name)
        except ValueError as error:
            raise ValueError(f"In curve {labels[suspects[0]]!r}, {error}") from None

    y = columns["y"]
    is_sound = np.asarray(likelihood.allows(y))
    for values in columns.values():
        is_sound &= _as_cells(np.isfinite(values))
    if "weights" in columns:
        is_sound &= _as_cells(columns["weights"] >= 0)
    check_first(~is_sound)
    if likelihood.advice_on_fractions:
        check_first(y != np.rint(y))
