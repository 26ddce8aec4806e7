"""Any number of rows as a few thousand weighted points, which is all that a search for knots needs."""

from typing import NamedTuple

import jax
import numpy as np

from ..bases._sample import Sample, quantiles
from ..core.passes import Chunk
from ..dispatch import Array, double_precision
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..kernels.search import Search, locate, prepare_search
from ..kernels.sums import add_rows, side_by_side
from ..model.likelihoods import Gaussian


class Digest(NamedTuple):
    """Each bin's mean x, mean centred y and weight. A bin is one distinct x if there are few enough.

    Attributes:
        within: The sum of squares of each bin's y about their mean.
        rows: How many rows each bin holds.
    """

    x: np.ndarray
    y: np.ndarray
    w: np.ndarray
    within: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, rows: Rows, sample: Sample, center: np.ndarray, most: int) -> "Digest":
        with double_precision():
            exact = len(sample.distinct) <= most
            lefts = (
                np.asarray(sample.ties.least)
                if exact
                else np.r_[sample.extent[0], quantiles(sample.distinct, most - 1)]
            )
        search = prepare_search(np.r_[lefts, sample.extent[1] + np.ptp(sample.extent) / most], len(rows.x))
        sums = sum_rows(_bin_sums, (search, center), rows[:3])[1 : len(lefts) + 1]
        w, x, y, squares, counts = sums[sums[:, 0] > 0].T
        x = np.asarray(sample.distinct) if exact else sample.extent[0] + x / w
        return cls(x, y / w, w, np.maximum(squares - y**2 / w, 0), counts)

    def outliers(self) -> np.ndarray:
        """Bins in which one row lies far from the four nearest bins, though those agree with each other."""
        count = len(self.y)
        if count < 12:
            return np.zeros(count, bool)
        near = np.clip(np.arange(count) - 2, 0, count - 5)[:, None] + np.arange(5)
        others = self.y[near[near != np.arange(count)[:, None]].reshape(count, 4)]
        low, high = others.min(1), others.max(1)
        beyond = np.maximum(low - self.y, self.y - high)
        noise = np.median(abs(np.diff(self.y)) / np.sqrt(1 / self.w[1:] + 1 / self.w[:-1])) / 0.6745
        alone = (self.rows == 1) | (beyond**2 * self.w < 2 * self.within)
        return alone & (beyond > 5 * noise / np.sqrt(self.w)) & (beyond > 2 * (high - low))


def _bin_sums(
    parameters: tuple[Search, Array], real: Array, x: Array, y: Array, weights: Array | None
) -> jax.Array:
    search, center = parameters
    chunk = Chunk.of(Gaussian(), center.dtype, real, y, weights, None, x)
    (x,) = chunk.columns
    y = chunk.y - center
    w = chunk.w
    columns = [w, w * (x - search.ends[0]), w * y, w * y * y, (w > 0) * 1.0]
    return add_rows(locate(search, x), side_by_side(columns), len(search.edges))
