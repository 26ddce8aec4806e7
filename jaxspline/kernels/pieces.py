"""Piecewise polynomials as tables of power series, with their tails and their calculus."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..dispatch import Array, namespace, pad, padded_size
from ..trees import Node, replace
from .bsplines import nonzero
from .search import Search, locate, prepare_search, take, wrap

# How many terms of the series at an end carry on past it.
TAIL_TERMS = {"linear": 2, "constant": 1, "polynomial": None, "zero": 0, "nan": 0}


class Pieces(Node):
    """The left tail, two halves of each span, and the right tail.

    Each half is expanded about its own end of the span. Values at knots are then exact, and a B-spline
    cannot round below zero where it dies out.

    Attributes:
        breaks: The ends of the spans.
        coef: In powers of (x - origin) / width.
        per_cycle: What each whole period adds, if the function is periodic or the integral of one that is.
    """

    breaks: Float[Array, " spans+1"]
    coef: Float[Array, "terms pieces curves"]
    per_cycle: Float[Array, " curves"] | None
    closed: str = eqx.field(static=True)
    nan_outside: bool = eqx.field(static=True)

    @classmethod
    def from_series(cls, breaks: Array, series: Array, tails: str, closed: str = "left") -> "Pieces":
        """Join the output of `taylor` and its tails. `tails` is an extrapolation mode or "periodic"."""
        xp = namespace(breaks, series)
        terms, _, spans, curves = series.shape
        halves = xp.swapaxes(series, 1, 2).reshape(terms, 2 * spans, curves)
        carried = tail_mask(tails, terms)[:, None, None]
        coef = xp.concatenate([halves[:, :1] * carried, halves, halves[:, -1:] * carried], axis=1)
        per_cycle = xp.zeros(curves, series.dtype) if tails == "periodic" else None
        return cls(breaks, coef, per_cycle, closed, tails == "nan")

    @property
    def widths(self) -> Array:
        xp = namespace(self.breaks)
        spans = len(self.breaks) - 1
        span_of_piece = np.clip((np.arange(2 * spans + 2) - 1) // 2, 0, spans - 1)
        return xp.diff(self.breaks)[span_of_piece]

    def derivative(self, order: int = 1) -> "Pieces":
        coef = self.coef
        for _ in range(order):
            powers = np.arange(len(coef), dtype=coef.dtype)[:, None, None]
            coef = coef * powers / nonzero(self.widths)[None, :, None]
            if len(coef) > 1:
                coef = coef[1:]
        return replace(self, coef=coef)

    def integral(self) -> "Pieces":
        """The integral from the left end."""
        xp = namespace(self)
        powers = np.arange(1, len(self.coef) + 1, dtype=self.coef.dtype)[:, None, None]
        coef = self.coef * self.widths[None, :, None] / powers
        areas = (coef[:, 1:-1:2] * 0.5**powers - coef[:, 2:-1:2] * (-0.5) ** powers).sum(0)
        so_far = xp.concatenate([xp.zeros_like(areas[:1]), xp.cumsum(areas, axis=0)])
        coef = xp.concatenate([xp.repeat(so_far, 2, axis=0)[None], coef])
        if self.per_cycle is None:
            return replace(self, coef=coef)
        return replace(self, coef=coef, per_cycle=so_far[-1])

    def with_level_tails(self) -> "Pieces":
        """Hold constant each tail that slopes down away from the boundary."""
        xp = namespace(self)
        terms, pieces, _ = self.coef.shape
        outward = np.zeros((pieces, 1), self.coef.dtype)
        outward[0] = -1
        outward[-1] = 1
        falls = outward * self.coef[min(1, terms - 1)] < 0
        is_varying = (np.arange(terms) > 0)[:, None, None]
        return replace(self, coef=xp.where(falls[None] & is_varying, 0, self.coef))

    def table(self, rows: int) -> "Table":
        """The form to evaluate, tuned to that many rows."""
        xp = namespace(self)
        origins = xp.repeat(self.breaks, 2)
        middles = origins[:-1] + (origins[1:] - origins[:-1]) / 2
        size = padded_size(len(origins), self)
        return Table(
            search=prepare_search(middles, rows),
            ends=self.breaks[np.array([0, -1])],
            origins=pad(origins, size),
            scales=pad(1 / nonzero(self.widths), size),
            coef=pad(self.coef, None, size),
            per_cycle=self.per_cycle,
            closed=self.closed,
            nan_outside=self.nan_outside,
        )


class Table(Node):
    """`Pieces`, padded and indexed. Calling it on x gives shape `x.shape + (curves,)`."""

    search: Search
    ends: Float[Array, " 2"]
    origins: Float[Array, " pieces"]
    scales: Float[Array, " pieces"]
    coef: Float[Array, "terms pieces curves"]
    per_cycle: Float[Array, " curves"] | None
    closed: str = eqx.field(static=True)
    nan_outside: bool = eqx.field(static=True)

    def __call__(self, x: Array) -> jax.Array:
        return self.with_piece(x)[0]

    def with_piece(self, x: Array) -> tuple[jax.Array, jax.Array]:
        """The values, and the piece that each x falls in."""
        cycles = None
        if self.per_cycle is not None:
            x, cycles = wrap(x, self.ends)
        piece = locate(self.search, x, self.closed)
        u = finite((x - take(self.origins, piece)) * take(self.scales, piece))[..., None]
        # Horner's rule.
        value = take(self.coef[-1], piece)
        for power in reversed(range(len(self.coef) - 1)):
            value = value * u + take(self.coef[power], piece)
        if cycles is not None and self.per_cycle is not None:
            value = value + cycles[..., None] * jnp.expand_dims(self.per_cycle, range(x.ndim))
        unknown = jnp.isnan(x)
        if self.nan_outside:
            unknown |= (piece == 0) | (piece == self.search.count)
        return jnp.where(unknown[..., None], jnp.nan, value), piece


def finite(x: Array) -> jax.Array:
    """Infinities as the largest numbers, so that a zero coefficient still cancels them."""
    largest = jnp.finfo(x.dtype).max
    return jnp.clip(x, -largest, largest)


def tail_mask(tails: str, terms: int) -> np.ndarray:
    kept = TAIL_TERMS.get(tails)
    return np.arange(terms) < (terms if kept is None else kept)
