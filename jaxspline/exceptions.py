"""The warnings and errors that are particular to splines."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_SILENCED: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())


class ExtrapolationWarning(UserWarning):
    """A fit was asked about x outside its boundary."""


class KnotWarning(UserWarning):
    """The knots are not the ones that were asked for, or do not suit the data."""


class RankWarning(UserWarning):
    """The data leave part of the model undetermined."""


class PrecisionWarning(UserWarning):
    """The data lost digits before they arrived."""


class ResponseWarning(UserWarning):
    """y holds shares or rates, and nothing says how many trials or how much exposure they stand for."""


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped before it converged."""


class CandidateWarning(UserWarning):
    """One of the candidates in a comparison could not be fitted."""


class UndefinedStatistic(ValueError):
    """Theory does not give this statistic for this fit."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside the package, which is the one that the user can change."""
    if category in _SILENCED.get():
        return
    package = str(Path(__file__).parent)
    level = 1
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        level = level + 1
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Silence the warnings of fits that the user never sees. Unlike a filter, this is thread-safe."""
    token = _SILENCED.set((ExtrapolationWarning, KnotWarning, RankWarning, PrecisionWarning, ResponseWarning))
    try:
        yield
    finally:
        _SILENCED.reset(token)
