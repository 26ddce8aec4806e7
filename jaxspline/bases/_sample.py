"""The x that bases are placed on, sorted at most once however many bases ask."""

from functools import cached_property

import numpy as np

from ..dispatch import Array, double_precision, is_jax, namespace, to_host
from ._ties import Ties

# Values that all lie within this many floats of each other are one value.
_ROUNDING_STEPS = 8


class Sample:
    """Finite x values. Only their ends and the quantiles asked for ever leave a device."""

    def __init__(self, x: Array, extent: np.ndarray, name: str = "x", weights: Array | None = None) -> None:
        self._x = x
        self._weights = weights
        self.extent = extent
        self.name = name
        self._inside: dict[tuple[float, float, bool], Sample] = {}

    @cached_property
    def values(self) -> Array:
        x = self._x
        weights = self._weights
        if not getattr(x, "is_fully_addressable", True):
            raise ValueError(
                f"{self.name} is spread over several processes, so knots cannot be placed from it. "
                'Give the basis both knots= and boundary=, or a size and spacing="uniform".'
            )
        if is_jax(x) and all(device.platform == "cpu" for device in x.devices()):  # pyright: ignore
            # The memory is shared, and XLA's sort on the CPU is some 25 times slower than NumPy's.
            x, weights = to_host((x, weights))
        with double_precision():
            return (x if weights is None or not is_jax(self._x) else x[weights > 0]).astype(float, copy=False)

    @cached_property
    def sorted(self) -> Array:
        with double_precision():
            return namespace(self.values).sort(self.values)

    @cached_property
    def ties(self) -> Ties:
        with double_precision():
            return Ties.of(self.sorted)

    @cached_property
    def distinct(self) -> Array:
        """Sorted, with values that differ only by rounding taken as one."""
        with double_precision():
            return self.ties.distinct

    def without_ties(self) -> "Sample":
        """Each distinct value once."""
        sample = Sample(self.distinct, self.extent, self.name)
        sample.sorted = sample.distinct = self.distinct
        sample.ties = self.ties
        return sample

    def inside(self, boundary: np.ndarray, periodic: bool) -> "Sample":
        """The values inside the boundary or, if it is a period, all of them brought inside."""
        if not periodic and boundary[0] <= self.extent[0] and self.extent[1] <= boundary[1]:
            return self
        key = (boundary[0], boundary[1], periodic)
        if key not in self._inside:
            self._inside[key] = self._wrapped(boundary) if periodic else self._cropped(boundary)
        return self._inside[key]

    def _cropped(self, boundary: np.ndarray) -> "Sample":
        low, high = boundary
        with double_precision():
            x = self.values[(self.values >= low) & (self.values <= high)]
            if not len(x):
                raise ValueError(f"No {self.name} lies inside boundary={tuple(boundary.tolist())}. Widen it.")
            return Sample(x, np.array([float(x.min()), float(x.max())]), self.name)

    def _wrapped(self, cycle: np.ndarray) -> "Sample":
        """The ends of the period count as distinct values, since each is a knot."""
        low, high = cycle
        with double_precision():
            xp = namespace(self.values)
            x = self.values
            if self.extent[0] < low or self.extent[1] > high:
                x = xp.minimum(low + (x - low) % (high - low), high)
            sample = Sample(x, cycle, self.name)
            sample.ties = Ties.of(xp.concatenate([cycle[:1], sample.sorted, cycle[1:]]))
            # What rounding left just short of the end is the start of the next period.
            short = sample.sorted >= sample.ties.least[-1]
            if (sample.sorted[short] < high).any():
                sample.sorted = xp.sort(xp.where(short, low, sample.sorted))
            return sample

    def check_varies(self) -> None:
        low, high = self.extent
        if high - low <= _ROUNDING_STEPS * np.spacing(max(abs(low), abs(high))):
            raise ValueError(f"{self.name} has 1 distinct value, {low:g}, and a curve needs at least 2.")


def quantiles(ordered: Array, count: int) -> np.ndarray:
    """R's default quantiles at 1, .., count over count + 1."""
    below, share = np.divmod((len(ordered) - 1) * np.arange(1, count + 1), count + 1)
    with double_precision():
        low, high = np.asarray(ordered[np.array([below, below + (share > 0)])])
    return low + share / (count + 1) * (high - low)
