"""Many least-squares candidates from one pass over the rows, on the union of all their knots."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..bases._frames import BSplineFrame, Frame
from ..core.curve import Curve
from ..core.equations import Counts, RowSums
from ..core.folds import Folds, HeldOut, held_out_from_grams, held_out_from_spans
from ..core.passes import grouped_chunk, row_sums
from ..dispatch import Array, bucket, is_jax, layout, pad, stack
from ..fitting.curves import data_of
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..kernels.sums import Extraction, Spans, Sums
from ..model.designs import SpanDesign
from ..model.model import Model
from .problem import attempt, sort_outcomes
from .splits import Splits, check_passes

# How many entries of Gram matrices one vmapped solve may hold.
BATCH_ENTRIES = 2**23
# How much memory the sums of all the groups may take.
_MOST_BYTES = 2**30
# Small models are all padded to the least of these sizes that holds them, and so share one compiled solve.
_SMALL_SIZES = (16, 24, 32, 48, 64)


class _Union(NamedTuple):
    """Sums by group and span, for the frames that share their ends."""

    spans: Spans
    edges: np.ndarray
    sums: Sums
    counts: Counts

    @classmethod
    def of(cls, frames: list[BSplineFrame], rows: Rows, level: Array, splits: Splits | None) -> "_Union":
        group = None if splits is None else splits.group
        groups = 1 if splits is None else splits.groups
        edges = np.unique(np.concatenate([frame.breaks for frame in frames]))
        degree = max(frame.degree for frame in frames)
        _check_memory(groups, bucket(len(edges) + 1) * 3 * (degree + 1))
        spans = Spans.between(edges, degree, len(rows.x), bool(frames[0].cycle), frames[0].closed)
        columns = (rows.y, rows.weights, rows.x, group)
        sums, counts = sum_rows(grouped_chunk, (spans, level), columns, groups=groups)
        sums = Sums(*(part.reshape(groups, *part.shape[-2:]) for part in sums))
        return cls(spans, edges, sums, counts or Counts.unweighted(np.asarray(len(rows.x), float)))

    def extractions(self, frames: list[BSplineFrame]) -> Extraction:
        """Stacked over the frames, on as many spans as the sums have."""
        spans = self.sums.design.shape[1]
        has_tails = bool(self.sums.design[:, [0, len(self.edges)], 0].any())
        own = [frame.extraction(self.edges, has_tails).elevated(self.spans.degree) for frame in frames]
        return Extraction(*(pad(part, None, spans) for part in stack(own)))


class SharedPass(NamedTuple):
    """The sums that placed curves need, about the constant `level`. Dicts are by the candidate's index."""

    rows: Rows
    level: np.ndarray
    frames: dict[int, Frame]
    unions: dict[int, _Union]

    @classmethod
    def of(
        cls, rows: Rows, level: np.ndarray, curves: dict[int, Curve], splits: Splits | None
    ) -> "SharedPass":
        frames = {index: curve.basis.frame() for index, curve in curves.items()}
        spanned = {index: frame for index, frame in frames.items() if isinstance(frame, BSplineFrame)}
        unions = {}
        for members in grouped({index: _ends_of(frame) for index, frame in spanned.items()}):
            union = _Union.of([spanned[index] for index in members], rows, level, splits)
            unions |= dict.fromkeys(members, union)
        return cls(rows, level, frames, unions)

    def sums(self, index: int) -> RowSums | None:
        """Of all the rows, if the pass holds them."""
        union = self.unions.get(index)
        if union is None:
            return None
        (frame,) = self._spanned([index])
        extraction = Extraction(*(part[0] for part in union.extractions([frame])))
        design = SpanDesign(union.spans, extraction, frame.degree + 1)
        total = Sums(*(part.sum(0) for part in union.sums))
        return row_sums(design, frame.size, total, self.level, self.level, union.counts)

    def held_out(
        self, curves: dict[int, Curve], splits: Splits, counts: Array
    ) -> Iterator[tuple[int, HeldOut]]:
        """Each curve's results over the splits. `counts` are the live rows of each group."""
        sizes = padded_sizes(self.frames)
        models = {index: model.padded(sizes[index]) for index, model in models_of(curves).items()}
        kinds = {index: (id(self.unions.get(index)), layout(model)) for index, model in models.items()}
        for members in grouped(kinds):
            entries = max(splits.splits, splits.groups) * sizes[members[0]] ** 2
            step = max(1, BATCH_ENTRIES // entries)
            for start in range(0, len(members), step):
                batch = members[start : start + step]
                stacked = stack([models[index] for index in batch])
                if batch[0] in self.unions:
                    blocks = self._solve_spans(batch, stacked, splits, counts)
                else:
                    blocks = self._solve_dense([curves[index] for index in batch], stacked, splits, counts)
                results = [np.hstack(parts)[:, : splits.splits] for parts in zip(*blocks, strict=True)]
                yield from zip(batch, map(HeldOut, *results), strict=True)

    def _spanned(self, batch: list[int]) -> list[BSplineFrame]:
        frames = [self.frames[index] for index in batch]
        return [frame for frame in frames if isinstance(frame, BSplineFrame)]

    def _solve_spans(
        self, batch: list[int], models: Model, splits: Splits, counts: Array
    ) -> Iterator[HeldOut]:
        union = self.unions[batch[0]]
        extractions = union.extractions(self._spanned(batch))
        for train, test, (sums, rows) in splits.blocks((union.sums, counts)):
            squares = sums.response[..., -1].sum(1)
            yield held_out_from_spans(models, extractions, sums, self._folds(train, test, rows, squares))

    def _solve_dense(
        self, curves: list[Curve], models: Model, splits: Splits, counts: Array
    ) -> Iterator[HeldOut]:
        size = models.one.shape[1]
        _check_memory(splits.groups, size**2)
        grams = np.zeros((splits.groups, len(curves), size, size))
        scores = np.zeros((splits.groups, len(curves), size))
        squares = np.zeros(splits.groups)
        for group, part in enumerate(_by_group(self.rows, splits)):
            for place, curve in enumerate(curves):
                gram, score, deviance = curve.read(data_of(part)).about(self.level, curve.one).equations
                grams[group, place] = pad(gram.matrix, size, size)
                scores[group, place] = pad(score, size)
                squares[group] = deviance
        for train, test, block in splits.blocks((grams, scores, counts, squares)):
            block_grams, block_scores, block_counts, block_squares = block
            folds = self._folds(train, test, block_counts, block_squares)
            yield held_out_from_grams(models, block_grams.swapaxes(0, 1), block_scores.swapaxes(0, 1), folds)

    def _folds(self, train: np.ndarray, test: np.ndarray, counts: Array, squares: Array) -> Folds:
        return Folds(train.astype(float), test.astype(float), counts, squares, self.level)


def _ends_of(frame: BSplineFrame) -> Hashable:
    """What frames must have in common to share their spans."""
    return frame.breaks[0], frame.breaks[-1], bool(frame.cycle), frame.closed


def models_of(curves: Mapping[int, Curve]) -> dict[int, Model]:
    """With no designs. A curve that has no model is left to a fit of its own, which reports why."""
    return sort_outcomes({index: attempt(curve.model) for index, curve in curves.items()})[0]


def padded_sizes(frames: Mapping[int, Frame]) -> dict[int, int]:
    largest = max((frame.size for frame in frames.values() if frame.size <= _SMALL_SIZES[-1]), default=0)
    common = next(size for size in _SMALL_SIZES if size >= largest)
    return {index: common if frame.size <= common else bucket(frame.size) for index, frame in frames.items()}


def _by_group(rows: Rows, splits: Splits) -> Iterator[Rows]:
    if is_jax(rows.y):
        # Rows stay where they are on a device, so each group costs a pass over them all.
        check_passes(splits.groups)
        return (rows.where(splits.group == group) for group in range(splits.groups))
    ends = np.bincount(splits.group, minlength=splits.groups).cumsum()
    return map(rows.where, np.split(np.argsort(splits.group, kind="stable"), ends[:-1]))


def _check_memory(groups: int, entries: int) -> None:
    """Each group holds this many sums."""
    most = max(1, _MOST_BYTES // (8 * entries))
    if groups > most:
        raise ValueError(
            f"The sums of {groups:,} folds would pass the limit of {_MOST_BYTES // 2**30} GiB, which holds "
            f"{most:,} for these candidates. Use fewer knots, or folds=10 with groups=."
        )


def grouped(keys: Mapping[int, Hashable]) -> list[list[int]]:
    """The indices that share each key."""
    groups = defaultdict(list)
    for index, key in keys.items():
        groups[key].append(index)
    return list(groups.values())
