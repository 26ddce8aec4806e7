"""Differentiable splines in JAX, with R's answers."""

from . import bases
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
from .exceptions import (
    CandidateWarning,
    ConvergenceWarning,
    ExtrapolationWarning,
    KnotWarning,
    PrecisionWarning,
    RankWarning,
    UndefinedStatistic,
)
from .fitting.anova import Anova, anova
from .fitting.closed_form import fit_moments
from .fitting.fit import fit
from .fitting.result import Fit
from .solvers.least_squares import Status, least_squares
from .solvers.moments import Moments, moments
from .solvers.penalties import Lasso, Ridge, Smooth
from .fitting.cross_validate import cross_validate, select
from .fitting.selection import Selection
from . import nn
from .fitting.gradient import fit_gradient
from .solvers.descent import descend
from .solvers.losses import Huber, Quantile
from .fitting.free_knots import fit_knots
from .fitting.additive import fit_additive
from .fitting.additive_result import AdditiveFit
from .fitting.effects import Effect
from .solvers.terms import Factor, Tensor, Term
