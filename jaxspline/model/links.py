"""Links, from the mean of a response to the linear predictor `eta`."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, final

import numpy as np

from ..dispatch import Array, namespace
from ..inputs import as_count
from ..trees import Node


class AbstractLink(Node):
    name: ClassVar[str]

    @abstractmethod
    def __call__(self, mean: Array) -> Array: ...

    @abstractmethod
    def inverse(self, eta: Array) -> Array: ...

    @abstractmethod
    def slope(self, mean: Array) -> Array:
        """The derivative of the mean in eta."""

    @abstractmethod
    def curvature(self, mean: Array) -> Array:
        """Its second derivative."""

    def mean_derivative(self, eta: Callable[[int], Array], order: int) -> Array:
        """That derivative of the mean in x, by the chain rule. `eta(k)` gives the k-th of eta."""
        as_count("derivative on the response scale", order, 0, 2)
        # Far out, or where the data say nothing, a mean is rightly infinite.
        with np.errstate(all="ignore"):
            mean = self.inverse(eta(0))
            if order == 0:
                return mean
            if order == 1:
                return self.slope(mean) * eta(1)
            return self.curvature(mean) * eta(1) ** 2 + self.slope(mean) * eta(2)


@final
class Identity(AbstractLink):
    name: ClassVar[str] = "identity"

    def __call__(self, mean: Array) -> Array:
        return mean

    def inverse(self, eta: Array) -> Array:
        return eta

    def slope(self, mean: Array) -> Array:
        return namespace(mean).ones_like(mean)

    def curvature(self, mean: Array) -> Array:
        return namespace(mean).zeros_like(mean)

    def mean_derivative(self, eta: Callable[[int], Array], order: int) -> Array:
        return eta(order)


@final
class Log(AbstractLink):
    name: ClassVar[str] = "log"

    def __call__(self, mean: Array) -> Array:
        return namespace(mean).log(mean)

    def inverse(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)

    def slope(self, mean: Array) -> Array:
        return mean

    def curvature(self, mean: Array) -> Array:
        return mean


@final
class Logit(AbstractLink):
    name: ClassVar[str] = "logit"

    def __call__(self, mean: Array) -> Array:
        return namespace(mean).log(mean / (1 - mean))

    def inverse(self, eta: Array) -> Array:
        xp = namespace(eta)
        return xp.exp(-xp.logaddexp(0, -eta))

    def slope(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def curvature(self, mean: Array) -> Array:
        return mean * (1 - mean) * (1 - 2 * mean)
