"""Many least-squares candidates from one pass over the rows, on the union of all their knots."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..bases import Basis
from ..bases._frames import BSplineFrame
from ..dispatch import Array, bucket, is_jax, layout, pad, stack
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..kernels.sums import Extraction, Spans, Sums
from ..solvers.folds import Folds, HeldOut, held_out_from_grams, held_out_from_spans
from ..solvers.model import Model
from ..solvers.moments import Moments, accumulate, from_span_sums, span_chunk
from ..solvers.penalties import Penalty
from ..solvers.shapes import Shape
from ..trees import replace
from .closed_form import center_of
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

    edges: np.ndarray
    degree: int
    sums: Sums
    counts: Any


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
                span_chunk, (spans, self.center), (rows.x, rows.y, rows.weights, group), groups=groups
            )
            sums = Sums(*(part.reshape(groups, *part.shape[-2:]) for part in sums))
            self.unions |= dict.fromkeys(
                members, _Union(edges, degree, sums, len(rows.x) if counts is None else counts)
            )

    def moments(self, index: int) -> Moments | None:
        """Of all the rows, if the pass holds them."""
        frame, union = self.frames.get(index), self.unions.get(index)
        if union is None or not isinstance(frame, BSplineFrame):
            return None
        total = Sums(*(part.sum(0) for part in union.sums))
        return from_span_sums(self.bases[index], frame, total, union.edges, self.center, union.counts)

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
            size, union = max(common, bucket(self.frames[index].size)), self.unions.get(index)
            model = Model.of(self.bases[index], penalty, shape, break_ties=False, size=size)
            models[index] = replace(model, band=union.degree + 1) if model.band and union else model

        for members in _grouped(
            {i: i for i in models}, lambda i: (id(self.unions.get(i)), layout(models[i]))
        ):
            step = max(
                1, _BATCH_ENTRIES // (max(round_.splits, round_.groups) * len(models[members[0]].one) ** 2)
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
                normal = accumulate(self.bases[index], part.x, part.y, part.weights, self.center).normal
                grams[group, place] = pad(normal.gram, size, size)
                rhs[group, place] = pad(normal.rhs, size)
                squares[group] = normal.squares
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
