"""The folds of curves that need IRLS, under `vmap`. Curves that pad to one size share one compilation."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..core.curve import Curve
from ..core.equations import Counts
from ..core.folds import FoldRows, HeldOut, Start, held_out_from_rows
from ..core.status import Status
from ..dispatch import Array, double_precision, is_jax, jitted, layout, pad, to_host
from ..fitting.curves import center_of, data_of
from ..fitting.progress import progress
from ..inputs import Rows
from ..kernels.blocked import BlockedSpans, most_blocks, sort_into_blocks
from ..kernels.sums import Extraction
from ..model.designs import SpanDesign, curve_design
from ..model.model import Model
from ..threads import parallel_map
from ..trees import build, replace
from .shared_pass import BATCH_ENTRIES, grouped, models_of, padded_sizes
from .splits import Splits

# Compiling takes seconds, which the host's engine does without. It must serve fits to this many rows in all.
_LEAST_WORK = 2**19
# The most folds that are solved together, and the most weights that they may hold.
_MOST_FOLDS = 16
_MOST_WEIGHTS = 2**24


def batched_folds(
    rows: Rows, curves: dict[int, Curve], splits: Splits, counts: Counts
) -> Iterator[tuple[int, HeldOut]]:
    """The results over the splits, for the curves that are worth compiling for. `counts` are by group."""
    work = splits.splits * len(rows.y)
    if splits.splits == 1 or work * len(curves) < _LEAST_WORK:
        return
    models = _padded_models(curves)
    training = Counts(*(splits.totals(total)[0] for total in counts))
    for members in grouped({index: layout(model) for index, model in models.items()}):
        if work * len(members) < _LEAST_WORK:
            continue
        start = Start(center_of(rows), _starting_curve(rows, curves[members[len(members) // 2]]))
        batch = _Batch(
            FoldRows(data_of(rows), splits.group, start),
            splits,
            training,
            max(_count_spans(models[index]) for index in members),
            jax.config.jax_default_device,  # pyright: ignore[reportAttributeAccessIssue]
        )
        # Programs that exchange sums between devices must start in the same order on each.
        run = map if is_jax(rows.y) else parallel_map
        results = run(batch.solve, [models[index] for index in members])
        yield from zip(members, progress(results, "candidates", len(members)), strict=True)


class _Batch(NamedTuple):
    """What the models of one compilation share. `training` holds the counts of each split."""

    rows: FoldRows
    splits: Splits
    training: Counts
    most_spans: int
    device: Any

    def solve(self, model: Model) -> HeldOut:
        with double_precision(), jax.default_device(self.device):
            model, rows = self._arranged(model)
            results = []
            for block in self._blocks_of_splits(rows.group.size, model.n_columns):
                counts = Counts(*(total[block] for total in self.training))
                results.append(jitted(held_out_from_rows)(model, rows, *self.splits.roles(block), counts))
            by_field = zip(*to_host(results), strict=True)
        return HeldOut(*(np.concatenate(parts)[: self.splits.splits] for parts in by_field))

    def _blocks_of_splits(self, rows: int, columns: int) -> np.ndarray:
        """The last block is filled with splits from the first, so that all have one shape."""
        splits = self.splits.splits
        most = min(_MOST_FOLDS, _MOST_WEIGHTS // rows, BATCH_ENTRIES // columns**2)
        blocks = math.ceil(splits / max(most, 1))
        return np.resize(np.arange(splits), (blocks, math.ceil(splits / blocks)))

    def _arranged(self, model: Model) -> tuple[Model, FoldRows]:
        """Host rows are padded, so that a similar n compiles nothing, and sorted by span if they have one."""
        data, group, start = self.rows
        if is_jax(data.y):
            return model, self.rows
        count = len(data.y)
        design = model.design
        if isinstance(design, SpanDesign):
            blocks = _rounded_up(most_blocks(count, self.most_spans))
            index, is_real = sort_into_blocks(design.reader, np.asarray(data.columns[0]), blocks)
            model = replace(model, design=replace(design, reader=build(BlockedSpans, **vars(design.reader))))
        else:
            places = np.arange(_rounded_up(count))
            index = places % count
            is_real = places < count
        data, group, values = jax.tree.map(lambda column: column[index], (data, group, start.values))
        weights = is_real * (1.0 if data.weights is None else data.weights)
        return model, FoldRows(data._replace(weights=weights), group, start._replace(values=values))


def _rounded_up(count: int) -> int:
    """To one of eight sizes between each power of two and the next."""
    step = 1 << max(count.bit_length() - 4, 0)
    return math.ceil(count / step) * step


def _count_spans(model: Model) -> int:
    """With the two tails."""
    design = model.design
    return int(design.reader.search.count) + 1 if isinstance(design, SpanDesign) else 0


def _padded_models(curves: dict[int, Curve]) -> dict[int, Model]:
    frames = {index: curve.basis.frame() for index, curve in curves.items()}
    sizes = padded_sizes(frames)
    models = {}
    for index, model in models_of(curves).items():
        # The folds share each search for a span, so it needs no table.
        design = curve_design(frames[index], rows=0)
        if isinstance(design, SpanDesign):
            extraction = Extraction(*(pad(part, len(design.reader.left)) for part in design.extraction))
            design = replace(design, extraction=extraction)
            model = model.padded(sizes[index])
        models[index] = replace(model, design=design)
    return models


def _starting_curve(rows: Rows, curve: Curve) -> Array | None:
    """The values at the rows of one fit to them all, which saves each fold about half its passes.

    A convex problem ends at the same optimum from any start. A choice of lam need not, so it gets none.
    """
    if curve.penalty is not None and curve.penalty.lam is None:
        return None
    solution = curve.solve(data_of(rows))
    if solution.status != Status.OK:
        return None
    with double_precision():
        return curve.spline(solution)(rows.x.astype(float, copy=False))
