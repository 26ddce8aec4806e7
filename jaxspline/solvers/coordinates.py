"""Coordinates for an additive model in which its terms are centred and all its penalties are diagonal."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy

from ..bases import Basis, BSpline, Natural
from ..dispatch import Array, bucket, pad
from .active_set import Cone
from .design import block_starts
from .penalties import Ridge, Smooth, penalty_root, tie_breaker
from .shapes import frame_generators
from .terms import Block


class Part(NamedTuple):
    """A block, or one level of it.

    Attributes:
        columns: Where it lies in the design.
        own: Where it lies in the coordinates.
        lams: Which penalties are its own.
    """

    block: Block
    level: int | None
    columns: slice
    own: slice
    lams: slice


class Coordinates(NamedTuple):
    """Coefficients are `span @ beta`, penalty k is `diagonals[k] @ beta**2`, and beta[0] is the constant."""

    span: np.ndarray
    diagonals: np.ndarray
    parts: list[Part]

    @classmethod
    def of(cls, blocks: Sequence[Block], means: Array) -> "Coordinates":
        """`means` holds the mean over the rows of each column of the design."""
        spans: list[Array] = [np.ones((1, 1))]
        diagonals, parts, used, lams = [np.zeros((0, 1))], [], 1, 0
        for block, start in zip(blocks, block_starts(blocks), strict=False):
            span, diagonal = _block_coordinates(block, means[start : start + block.copies * block.width])
            for level in range(block.copies) if block.bases and block.levels else [None]:
                first = start + (level or 0) * block.width
                columns, own = slice(first, first + len(span)), slice(used, used := used + span.shape[1])
                parts.append(Part(block, level, columns, own, slice(lams, lams := lams + len(diagonal))))
                spans.append(span)
                diagonals.append(diagonal)
        size = bucket(used)
        return cls(
            pad(scipy.linalg.block_diag(*spans), len(means), size),
            pad(scipy.linalg.block_diag(*diagonals), None, size),
            parts,
        )

    @property
    def live(self) -> np.ndarray:
        return np.arange(self.span.shape[1]) < self.parts[-1].own.stop

    def tie_breaker(self) -> np.ndarray:
        """A root of the roughness that picks among equally good fits. Aliased terms share evenly."""
        rows: list[Array] = [1e-6 * np.diag(self.live[1:], 1)]
        for part in self.parts:
            if len(part.block.bases) == 1:
                root = tie_breaker(part.block.bases[0]) @ self.span[part.columns]
                rows.append(root / (np.linalg.norm(root) or 1))
        return np.asarray(np.linalg.qr(np.concatenate(rows), mode="r"))

    def cone(self) -> Cone | None:
        if not any(part.block.shape for part in self.parts):
            return None
        identity, floored = np.eye(self.span.shape[1]), "nonnegative" in self.parts[0].block.shape
        free, bounded = [] if floored else [identity[:, :1]], []
        for part in self.parts:
            if not part.block.shape:
                free.append(identity[:, part.own])
                continue
            frame = part.block.bases[0].frame()
            generators, count = frame_generators(frame, part.block.shape)
            own = self.span[part.columns, part.own]
            columns = own if part.block.is_scaled else np.c_[frame.one, own]
            weights = np.linalg.lstsq(columns, generators)[0]
            placed = (
                identity[:, part.own] @ weights[-own.shape[1] :] + floored * identity[:, :1] * weights[:1]
            )
            # The constant generator of a centred term is only rounding.
            placed[:, abs(placed).max(0) < 1e-12] = 0
            free.append(placed[:, :count])
            bounded.append(placed[:, count:])
        return Cone.padded(
            np.concatenate(free + bounded, axis=1), sum(each.shape[1] for each in free), len(identity)
        )


def _block_coordinates(block: Block, means: Array) -> tuple[Array, np.ndarray]:
    if not block.bases:
        return np.eye(block.copies)[:, 1:], np.zeros((0, block.copies - 1))
    margins = [_margin(basis, block.penalty, len(block.bases) > 1) for basis in block.bases]
    span = reduce(np.kron, [columns for columns, _ in margins])
    grids = np.meshgrid(*(values for _, values in margins), indexing="ij")
    diagonals = np.array([grid.ravel() for grid in grids if grid.any()]).reshape(-1, span.shape[1])
    if block.is_scaled:
        return span, diagonals
    # As in mgcv, every level's curve is centred over all the rows.
    levels = means.reshape(block.copies, -1).sum(0) @ span
    return span[:, 1:] - span[:, :1] * levels[1:] / levels[0], diagonals[:, 1:]


def _margin(basis: Basis, penalty: Smooth | Ridge | None, in_tensor: bool) -> tuple[np.ndarray, np.ndarray]:
    """Frame columns, the first of them constant, and the penalty on each."""
    frame = basis.frame()
    span = np.eye(frame.size) if (subspace := frame.subspace()) is None else subspace
    if penalty is None:
        return np.c_[frame.one, span[:, 1:]], np.zeros(span.shape[1])
    one = frame.one[: span.shape[1]].astype(float)
    if in_tensor and isinstance(basis, Natural):
        at_knots = BSpline(knots=basis.knots, boundary=basis.boundary)(basis.frame().breaks)
        span = span @ np.linalg.inv(at_knots @ span)
    # A reflection that takes the first axis to the constant. The tensor penalty needs orthonormal columns.
    mirror = one / np.linalg.norm(one) + (np.arange(len(one)) == 0)
    span = np.outer(span @ mirror, mirror) * (2 / (mirror @ mirror)) - span
    root = penalty_root(basis, penalty) @ span[:, 1:]
    if not root.size:
        return span, np.zeros(len(one))
    _, singular, turn = np.linalg.svd(pad(root, max(root.shape)), full_matrices=False)
    return np.c_[span[:, 0], span[:, 1:] @ turn.T], np.r_[0, singular**2 * (singular > 1e-13 * singular[0])]
