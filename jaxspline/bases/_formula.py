"""What the families that are given by a formula share."""

from abc import abstractmethod

import jax

from ..dispatch import Array
from ._basis import Basis
from ._frames import Curves, FormulaCurves, FormulaFrame, Frame
from ._knotted import prepend_zeros


class FormulaBasis(Basis):
    """Functions with no local support. Their fits sum a dense Gram matrix."""

    @abstractmethod
    def columns(self, x: Array, order: int) -> jax.Array:
        """The constant, then the other functions: their derivative of that order, or their `INTEGRAL`."""

    @property
    def unshrunk(self) -> int:
        return 1

    def frame(self) -> Frame:
        assert self.boundary is not None
        return FormulaFrame(self, self.boundary, self.columns_count + self.added)

    def curves(self, coef: Array | None, order: int, rows: int) -> Curves:
        return FormulaCurves(self, coef, order, self.added)

    def to_frame(self, coef: Array) -> Array:
        return prepend_zeros(coef, self.added)

    def from_frame(self, coef: Array) -> Array:
        return coef
