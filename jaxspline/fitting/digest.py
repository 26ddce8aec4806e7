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
from ..kernels.sums import add_rows, stack_columns
from ..model.likelihoods import Gaussian

# An outlier is judged against this many of the nearest bins, and only among at least this many.
_NEIGHBOURS = 4
_FEWEST_BINS = 12
# It lies beyond them by this many of its standard deviations, and by this many times their own range.
_OUTLIER_DEVIATIONS = 5
_OUTLIER_RANGES = 2
# The median absolute value of a standard normal.
_NORMAL_MEDIAN = 0.6745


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
        low, high = sample.extent
        with double_precision():
            is_exact = len(sample.distinct) <= most
            if is_exact:
                lefts = np.asarray(sample.ties.least)
            else:
                lefts = np.r_[low, quantiles(sample.distinct, most - 1)]
        search = prepare_search(np.r_[lefts, high + (high - low) / most], len(rows.x))
        sums = sum_rows(_bin_sums, (search, center), rows[:3])[1 : len(lefts) + 1]
        w, wx, wy, squares, counts = sums[sums[:, 0] > 0].T
        x = np.asarray(sample.distinct) if is_exact else low + wx / w
        return cls(x, wy / w, w, np.maximum(squares - wy**2 / w, 0), counts)

    def outliers(self) -> np.ndarray:
        """Bins in which one row lies far from the nearest bins, though those agree with each other."""
        count = len(self.y)
        if count < _FEWEST_BINS:
            return np.zeros(count, bool)
        index = np.arange(count)[:, None]
        window = np.clip(index - _NEIGHBOURS // 2, 0, count - _NEIGHBOURS - 1) + np.arange(_NEIGHBOURS + 1)
        neighbours = self.y[window[window != index].reshape(count, _NEIGHBOURS)]
        low = neighbours.min(1)
        high = neighbours.max(1)
        beyond = np.maximum(low - self.y, self.y - high)
        differences = np.diff(self.y) / np.sqrt(1 / self.w[1:] + 1 / self.w[:-1])
        sigma = np.median(abs(differences)) / _NORMAL_MEDIAN
        is_one_row = (self.rows == 1) | (beyond**2 * self.w < 2 * self.within)
        is_far = beyond > _OUTLIER_DEVIATIONS * sigma / np.sqrt(self.w)
        return is_one_row & is_far & (beyond > _OUTLIER_RANGES * (high - low))


def _bin_sums(
    parameters: tuple[Search, Array], real: Array, x: Array, y: Array, weights: Array | None
) -> jax.Array:
    search, center = parameters
    chunk = Chunk.of(Gaussian(), center.dtype, real, y, weights, None, x)
    (x,) = chunk.columns
    y = chunk.y - center
    w = chunk.w
    columns = [w, w * (x - search.ends[0]), w * y, w * y * y, (w > 0) * 1.0]
    return add_rows(locate(search, x), stack_columns(columns), len(search.edges))
