"""Differentiable splines in JAX, with R's answers."""

from importlib import import_module
from types import ModuleType

from . import bases, nn
from .bases import (
    RBF,
    Basis,
    BSpline,
    CSpline,
    Fourier,
    ISpline,
    MSpline,
    Natural,
    Piecewise,
    Polynomial,
    Spline,
    Step,
    TruncatedPower,
)
from .core.estimate import Estimate
from .core.status import Status
from .exceptions import (
    CandidateWarning,
    ConvergenceWarning,
    ExtrapolationWarning,
    KnotWarning,
    PrecisionWarning,
    RankWarning,
    ResponseWarning,
    UndefinedStatistic,
)
from .fitting.additive import fit_additive
from .fitting.additive_result import AdditiveFit
from .fitting.anova import Anova, anova
from .fitting.effects import Effect
from .fitting.fit import fit
from .fitting.free_knots import fit_knots
from .fitting.gradient import fit_gradient
from .fitting.many import fit_many
from .fitting.many_result import Fits
from .fitting.result import Fit
from .fitting.streams import fit_moments
from .model.losses import Huber, Quantile
from .model.penalties import Lasso, Ridge, Smooth
from .model.terms import Factor, Tensor, Term
from .pure.descent import descend
from .pure.estimate import estimate
from .pure.least_squares import least_squares
from .pure.moments import Moments, moments
from .selection.cross_validate import cross_validate, select
from .selection.result import Selection
from .sharding import shard_rows
from .storage import load

__all__ = [
    "RBF",
    "AdditiveFit",
    "Anova",
    "BSpline",
    "Basis",
    "CSpline",
    "CandidateWarning",
    "ConvergenceWarning",
    "Effect",
    "Estimate",
    "ExtrapolationWarning",
    "Factor",
    "Fit",
    "Fits",
    "Fourier",
    "Huber",
    "ISpline",
    "KnotWarning",
    "Lasso",
    "MSpline",
    "Moments",
    "Natural",
    "Piecewise",
    "Polynomial",
    "PrecisionWarning",
    "Quantile",
    "RankWarning",
    "ResponseWarning",
    "Ridge",
    "Selection",
    "Smooth",
    "Spline",
    "Status",
    "Step",
    "Tensor",
    "Term",
    "TruncatedPower",
    "UndefinedStatistic",
    "anova",
    "bases",
    "cross_validate",
    "descend",
    "estimate",
    "fit",
    "fit_additive",
    "fit_gradient",
    "fit_knots",
    "fit_many",
    "fit_moments",
    "least_squares",
    "load",
    "moments",
    "nn",
    "select",
    "shard_rows",
]


def __getattr__(name: str) -> ModuleType:
    # scikit-learn is an extra, and slow to import.
    if name != "sklearn":
        raise AttributeError(f"module 'jaxspline' has no attribute {name!r}")
    return import_module("jaxspline.sklearn")
