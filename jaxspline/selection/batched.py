"""The folds of curves that need IRLS, under `vmap`. Curves that pad to one size share one compilation."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from ..bases._frames import BSplineFrame
from ..core.curve import Curve
from ..core.equations import Counts
from ..core.folds import FoldRows, HeldOut, Start, held_out_from_rows
from ..core.status import Status
from ..dispatch import Array, double_precision, is_jax, jitted, layout, pad, to_host
from ..fitting.curves import center_of, data_of
from ..fitting.progress import progress
from ..inputs import Rows
from ..kernels.sums import Extraction
from ..model.designs import SpanDesign, curve_design
from ..model.model import Model
from ..threads import parallel_map
from ..trees import replace
from .shared_pass import BATCH_ENTRIES, grouped, padded_sizes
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
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    for members in grouped({index: layout(model) for index, model in models.items()}):
        if work * len(members) < _LEAST_WORK:
            continue
        middle = members[len(members) // 2]
        solve = partial(_solve, _fold_rows(rows, curves[middle], splits), splits, training, device)
        # The first compiles the program, which the threads then share.
        yield members[0], solve(models[members[0]])
        others = [models[index] for index in members[1:]]
        # Programs that exchange sums between devices must start in the same order on each.
        results = map(solve, others) if is_jax(rows.y) else parallel_map(solve, others)
        yield from zip(members[1:], progress(results, "candidates", len(others)), strict=True)


def _padded_models(curves: dict[int, Curve]) -> dict[int, Model]:
    frames = {index: curve.basis.frame() for index, curve in curves.items()}
    sizes = padded_sizes(frames)
    models = {}
    for index, frame in frames.items():
        # The folds share each search for a span, so it needs no table.
        design = curve_design(frame, rows=0)
        if not isinstance(frame, BSplineFrame):
            models[index] = curves[index].model(design)
            continue
        assert isinstance(design, SpanDesign)
        extraction = Extraction(*(pad(part, len(design.reader.left)) for part in design.extraction))
        models[index] = curves[index].model(replace(design, extraction=extraction)).padded(sizes[index])
    return models


def _fold_rows(rows: Rows, curve: Curve, splits: Splits) -> FoldRows:
    """Host rows are padded, so that a similar n compiles nothing."""
    data = data_of(rows)
    start = Start(center_of(rows), _starting_curve(rows, curve))
    if is_jax(rows.y):
        return FoldRows(data, splits.group, start)
    count = len(rows.y)
    step = 1 << max(count.bit_length() - 3, 0)
    padded = partial(jax.tree.map, lambda column: pad(column, -(-count // step) * step))
    if data.weights is None:
        data = data._replace(weights=np.ones(count))
    return FoldRows(padded(data), padded(splits.group), start._replace(values=padded(start.values)))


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


def _solve(rows: FoldRows, splits: Splits, training: Counts, device: Any, model: Model) -> HeldOut:
    most = min(_MOST_FOLDS, _MOST_WEIGHTS // len(rows.group), BATCH_ENTRIES // model.n_columns**2)
    blocks = -(-splits.splits // max(most, 1))
    size = -(-splits.splits // blocks)
    results = []
    # The last block is filled with folds that the first has solved, so that all have one shape.
    for block in np.resize(np.arange(splits.splits), (blocks, size)):
        counts = Counts(*(total[block] for total in training))
        with double_precision(), jax.default_device(device):
            results.append(to_host(jitted(held_out_from_rows)(model, rows, *splits.roles(block), counts)))
    return HeldOut(*(np.concatenate(parts)[: splits.splits] for parts in zip(*results, strict=True)))
