"""Function spaces: a pure function and a small class for each family, and `Spline`.

Every function takes `derivative=k` or `integral=True`, and returns shape `x.shape + (df,)`.
"""

from ._basis import Basis
from ._bspline import BSpline, bspline
from ._cspline import CSpline, cspline
from ._fourier import Fourier, fourier
from ._ispline import ISpline, ispline
from ._mspline import MSpline, mspline
from ._natural import Natural, natural
from ._piecewise import Piecewise, piecewise
from ._polynomial import Polynomial, polynomial
from ._rbf import RBF, rbf
from ._spline import Spline
from ._step import Step, step
from ._truncated_power import TruncatedPower, truncated_power

__all__ = [
    "RBF",
    "BSpline",
    "Basis",
    "CSpline",
    "Fourier",
    "ISpline",
    "MSpline",
    "Natural",
    "Piecewise",
    "Polynomial",
    "Spline",
    "Step",
    "TruncatedPower",
    "bspline",
    "cspline",
    "fourier",
    "ispline",
    "mspline",
    "natural",
    "piecewise",
    "polynomial",
    "rbf",
    "step",
    "truncated_power",
]
