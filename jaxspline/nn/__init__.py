"""Splines as trainable Equinox modules."""

from ._kan import KAN, KANLayer
from ._trainable import TrainableSpline

__all__ = ["KAN", "KANLayer", "TrainableSpline"]
