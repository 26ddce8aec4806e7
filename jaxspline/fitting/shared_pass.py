"""Many least-squares candidates from one pass over the rows, on the union of all their knots."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..bases import Basis
from ..bases._frames import BSplineFrame
from ..core.curve import Curve
from ..core.equations import Counts, RowSums
from ..core.folds import Folds, HeldOut, held_out_from_grams, held_out_from_spans
from ..core.passes import grouped_chunk, row_sums
from ..dispatch import Array, bucket, is_jax, layout, pad, stack
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..kernels.sums import Extraction, Spans, Sums
from ..model.designs import SpanDesign
from ..model.model import Model
from ..model.penalties import Penalty
from ..model.shapes import Shape
from .curves import center_of, data_of
from .splits import Round, check_passes

# How many entries of Gram matrices one vmapped solve may hold.
_BATCH_ENTRIES = 2**23
# How much memory the sums of all the groups may take.
_MOST_BYTES = 2**30


class Candidate(NamedTuple):
    basis: Any
    penalty: Penalty | None


class _Union(NamedTuple):
    """Sums by group and span, for the frames that share their ends."""

    spans: Spans
    edges: np.ndarray
    degree: int
    sums: Sums
    counts: Counts


class SharedPass:
    """The sums by group that a list of placed bases need."""

    def __init__(
        self, rows: Rows, bases: dict[int, Basis], group: np.ndarray | None = None, groups: int = 1
    ) -> None:
        self.rows, self.bases, self.group, self.center = rows, bases, group, center_of(rows)
        self.frames: dict[int, Any] = {index: basis.frame() for index, basis in bases.items()}
        self.unions: dict[int, _Union] = {}
        spanned = {index: frame for index, frame in self.frames.items() if isinstance(frame, BSplineFrame)}
        for members in _grouped(
            spanned, lambda frame: (*frame.breaks[[0, -1]], bool(frame.cycle), frame.closed)
        ):
            frames = [spanned[index] for index in members]
            edges, degree = (
                np.unique(np.concatenate([f.breaks for f in frames])),
                max(f.degree for f in frames),
            )
            _check_memory(groups, bucket(len(edges) + 1) * 3 * (degree + 1))
            spans = Spans.between(edges, degree, len(rows.x), bool(frames[0].cycle), frames[0].closed)
            sums, counts = sum_rows(
                grouped_chunk, (spans, self.center), (rows.y, rows.weights, rows.x, group), groups=groups
            )
            sums = Sums(*(part.reshape(groups, *part.shape[-2:]) for part in sums))
            counts = counts or Counts.unweighted(np.asarray(len(rows.x), float))
            self.unions |= dict.fromkeys(members, _Union(spans, edges, degree, sums, counts))

    def sums(self, index: int) -> RowSums | None:
        """Of all the rows, if the pass holds them."""
        union = self.unions.get(index)
        if union is None:
            return None
        frame = self.frames[index]
        extraction = frame.extraction(union.edges, self.has_rows_outside(index)).elevated(union.degree)
        design = SpanDesign(union.spans, extraction, frame.degree + 1)
        total = Sums(*(part.sum(0) for part in union.sums))
        return row_sums(design, frame.size, total, self.center, self.center, union.counts)

    def has_rows_outside(self, index: int) -> bool:
        union = self.unions.get(index)
        return union is not None and bool(union.sums.design[:, [0, len(union.edges)], 0].any())

    def held_out(
        self, penalties: dict[int, Penalty | None], shape: Shape, round_: Round, counts: np.ndarray
    ) -> Iterator[tuple[int, HeldOut]]:
        """Each candidate's results over the splits."""
        # Small models share one size, and so one compiled solve.
        common = max((bucket(frame.size) for frame in self.frames.values() if frame.size <= 64), default=0)
        models = {}
        for index, penalty in penalties.items():
            size = max(common, bucket(self.frames[index].size))
            models[index] = Curve(self.bases[index], penalty, shape).model().padded(size)

        for members in _grouped(
            {i: i for i in models}, lambda i: (id(self.unions.get(i)), layout(models[i]))
        ):
            step = max(
                1, _BATCH_ENTRIES // (max(round_.splits, round_.groups) * models[members[0]].n_columns ** 2)
            )
            for batch in (members[start : start + step] for start in range(0, len(members), step)):
                results = self._solve(batch, stack([models[index] for index in batch]), round_, counts)
                yield from zip(batch, map(HeldOut._make, zip(*results, strict=True)), strict=True)

    def _solve(self, batch: list[int], models: Model, round_: Round, counts: np.ndarray) -> HeldOut:
        union = self.unions.get(batch[0])
        if union is None:
            blocks = self._solve_dense(batch, models, round_, counts)
        else:
            blocks = self._solve_spans(batch, models, round_, counts, union)
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, : round_.splits], *blocks)

    def _solve_spans(
        self, batch: list[int], models: Model, round_: Round, counts: np.ndarray, union: _Union
    ) -> Iterator[HeldOut]:
        spans = union.sums.design.shape[1]
        tails = self.has_rows_outside(batch[0])
        parts = (self.frames[index].extraction(union.edges, tails).elevated(union.degree) for index in batch)
        extractions = stack([Extraction(pad(first, spans), pad(weights, spans)) for first, weights in parts])
        for train, test, (sums, rows) in round_.blocks((union.sums, counts)):
            squares = sums.response[..., -1].sum(1)
            yield held_out_from_spans(models, extractions, sums, self._folds(train, test, rows, squares))

    def _solve_dense(
        self, batch: list[int], models: Model, round_: Round, counts: np.ndarray
    ) -> Iterator[HeldOut]:
        size = models.one.shape[1]
        _check_memory(round_.groups, size**2)
        grams = np.zeros((round_.groups, len(batch), size, size))
        rhs = np.zeros((round_.groups, len(batch), size))
        squares = np.zeros(round_.groups)
        for group, part in enumerate(_by_group(self.rows, round_)):
            for place, index in enumerate(batch):
                curve = Curve(self.bases[index])
                gram, score, deviance = curve.read(data_of(part)).about(self.center, curve.one).equations
                grams[group, place] = pad(gram.matrix, size, size)
                rhs[group, place] = pad(score, size)
                squares[group] = deviance
        for train, test, block in round_.blocks((grams, rhs, counts, squares)):
            block_grams, block_rhs, block_counts, block_squares = block
            folds = self._folds(train, test, block_counts, block_squares)
            yield held_out_from_grams(models, block_grams.swapaxes(0, 1), block_rhs.swapaxes(0, 1), folds)

    def _folds(self, train: np.ndarray, test: np.ndarray, counts: Array, squares: Array) -> Folds:
        return Folds(train.astype(float), test.astype(float), counts, squares, self.center)


def _by_group(rows: Rows, round_: Round) -> Iterator[Rows]:
    if is_jax(rows.y):
        # Rows stay where they are on a device, so each group costs a pass over them all.
        check_passes(round_.groups)
        return (rows.where(round_.group == group) for group in range(round_.groups))
    ends = np.bincount(round_.group, minlength=round_.groups).cumsum()
    return map(rows.where, np.split(np.argsort(round_.group, kind="stable"), ends[:-1]))


def _check_memory(groups: int, entries: int) -> None:
    """Each group holds this many sums."""
    most = max(1, _MOST_BYTES // (8 * entries))
    if groups > most:
        raise ValueError(
            f"The sums of {groups:,} folds would pass the limit of {_MOST_BYTES // 2**30} GiB, which holds "
            f"{most:,} for these candidates. Use fewer knots, or folds=10 with groups=."
        )


def _grouped(items: dict[int, Any], key: Callable[[Any], Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, item in items.items():
        groups[key(item)].append(index)
    return list(groups.values())
