"""The x that bases are placed on, sorted at most once however many bases ask."""

from functools import cached_property

import numpy as np

from ..dispatch import Array, double_precision, is_jax, namespace, to_host


class Sample:
    """Finite x values. Only their ends and the quantiles asked for ever leave a device."""

    def __init__(
        self,
        x: Array,
        extent: np.ndarray,
        name: str = "x",
        weights: Array | None = None,
        presorted: bool = False,
    ) -> None:
        self._x, self._weights, self.extent, self.name = x, weights, extent, name
        if presorted:
            self.sorted = self.distinct = x

    @cached_property
    def values(self) -> Array:
        x, weights = self._x, self._weights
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
    def distinct(self) -> Array:
        with double_precision():
            return self.sorted[namespace(self.sorted).diff(self.sorted, prepend=-np.inf) > 0]

    def within(self, boundary: np.ndarray, periodic: bool) -> "Sample":
        """The values inside the boundary or, if it is a period, all of them brought inside."""
        low, high = boundary
        if low <= self.extent[0] and self.extent[1] <= high:
            return self
        with double_precision():
            x = self.values
            x = low + (x - low) % (high - low) if periodic else x[(x >= low) & (x <= high)]
            if not len(x):
                raise ValueError(f"No {self.name} lies inside boundary={tuple(boundary.tolist())}. Widen it.")
            return Sample(x, np.array([float(x.min()), float(x.max())]), self.name)

    def check_varies(self) -> None:
        if self.extent[0] == self.extent[1]:
            raise ValueError(
                f"{self.name} has 1 distinct value, {self.extent[0]:g}, and a curve needs at least 2."
            )


def quantiles(ordered: Array, count: int) -> np.ndarray:
    """R's default quantiles at 1, .., count over count + 1."""
    below, share = np.divmod((len(ordered) - 1) * np.arange(1, count + 1), count + 1)
    with double_precision():
        low, high = np.asarray(ordered[np.array([below, below + (share > 0)])])
    return low + share / (count + 1) * (high - low)
