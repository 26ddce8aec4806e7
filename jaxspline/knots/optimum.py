"""Knots as a smooth function of the rows, from the conditions that they and the coefficients meet together.

A descent compares sums of squares, so it finds only half the digits of an optimum. Newton's method on the
deviance finds the rest, with the active constraints as equations. The same equations give the derivatives.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..bases._frames import BSplineFrame
from ..control import iterate
from ..dispatch import Array, stop_gradient
from ..kernels.bsplines import blossom, windows
from ..linalg import lapack
from ..linalg.cone import Cone, ConeProblem
from ..linalg.derivatives import implicit_shift
from ..linalg.gram import DenseGram
from ..model.likelihoods import AbstractLikelihood
from ..model.shapes import Shape, frame_generators, generators
from ..trees import Node
from .constraints import blocks_of, gaps_of
from .rules import resolution, unit_frame

_NEWTON_STEPS = 5
# A shape's weight under this share of the range of the coefficients rests at zero.
_RESTING_WEIGHT = 1e-4
# On a row of no weight, an eta past this is set aside, lest zero times its overflow be NaN.
_LARGEST_ETA = 50


class UnitRows(Node):
    """Harmless rows with x on about [0, 1], and the model of them but for its knots."""

    x: Float[Array, " n"]
    y: Float[Array, " n"]
    w: Float[Array, " n"]
    offset: Float[Array, " n"]
    min_gap: Float[Array, ""]
    likelihood: AbstractLikelihood
    degree: int = eqx.field(static=True)
    implied: tuple[int, ...] = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    def frame(self, knots: Float[Array, " k"]) -> BSplineFrame:
        return unit_frame(knots, self.degree, self.implied)

    def eta(self, knots: Float[Array, " k"], coef: Float[Array, " p"]) -> Float[Array, " n"]:
        span = (self.x[:, None] >= knots[None]).sum(1, dtype="int32")
        near = windows(self.frame(knots).t, 2 * self.degree, span + 1)
        eta = blossom(near, windows(coef, self.degree + 1, span), [self.x] * self.degree) + self.offset
        if self.likelihood.is_quadratic:
            return eta
        return jnp.where((self.w > 0) | (abs(eta) < _LARGEST_ETA), eta, 0)

    def deviance(self, eta: Float[Array, " n"]) -> Float[Array, ""]:
        return self.w @ self.likelihood.deviance(eta, self.y)


class Optimum(NamedTuple):
    """Where a search ended.

    Attributes:
        is_joined: For each span, whether it is held at the least gap.
        is_guarded: Whether the range guard stopped each knot.
        row: The row whose x each knot rests on, or -1.
    """

    knots: Float[Array, " k"]
    coef: Float[Array, " p"]
    is_joined: Bool[Array, " k+1"]
    is_guarded: Bool[Array, " k"]
    row: Int[Array, " k"]


class _Face(NamedTuple):
    """The knots and the weights of the cone's generators near an optimum, with its constraints kept.

    Attributes:
        leader: For each knot, which of the breaks its block follows.
        directions: How the unknowns move the weights, and then the knots.
    """

    rows: UnitRows
    optimum: Optimum
    weights: Float[Array, " m"]
    leader: Int[Array, " k"]
    directions: Float[Array, "m+k m+k"]
    reference: UnitRows

    def knots(self, shift: Array) -> Float[Array, " k"]:
        """A knot that rests on a row moves with it, and its block keeps to the least gap."""
        row = self.optimum.row
        carried = jnp.where(row >= 0, (self.rows.x - self.reference.x)[row], 0)
        gaps_away = jnp.arange(1, len(row) + 1) - self.leader
        held = jnp.pad(carried, 1)[self.leader] + gaps_away * (self.rows.min_gap - self.reference.min_gap)
        return self.optimum.knots + held + self.directions[len(self.weights) :] @ shift

    def deviance(self, shift: Array) -> Float[Array, ""]:
        knots = self.knots(shift)
        weights = self.weights + self.directions[: len(self.weights)] @ shift
        coef = frame_generators(self.rows.frame(knots), self.rows.shape)[0] @ weights
        return self.rows.deviance(self.rows.eta(knots, coef))


def exact_knots(rows: UnitRows, optimum: Optimum) -> Float[Array, " k"]:
    """The optimum's knots to the last digits, with their total derivatives in the rows."""
    face = _whitened(_face_of(stop_gradient(rows), optimum))
    shift = _newton_shift(face)
    weights = face.weights + face.directions[: len(face.weights)] @ shift
    face = face._replace(rows=rows, optimum=optimum._replace(knots=face.knots(shift)), weights=weights)
    return face.knots(implicit_shift(_conditions, jnp.zeros_like(shift), face))


def _conditions(shift: Array, face: _Face) -> Array:
    """Zero at the optimum. An unknown that moves nothing is held by a condition of its own."""
    return jnp.where(face.directions.any(0), jax.grad(face.deviance)(shift), shift)


def _face_of(rows: UnitRows, optimum: Optimum) -> _Face:
    spread = jnp.ptp(optimum.coef)
    weights, is_free = _cone_weights(rows, optimum, _RESTING_WEIGHT * spread)
    block = blocks_of(optimum.is_joined)
    is_mate = block[1:-1, None] == block[None]
    is_anchor = jnp.pad(optimum.is_guarded | (optimum.row >= 0), 1, constant_values=True)
    anchors = is_mate & is_anchor[None]
    is_held = anchors.any(1)
    leader = jnp.where(is_held, anchors.argmax(1), is_mate.argmax(1))
    follows = (leader[:, None] == jnp.arange(1, len(leader) + 1)[None]) & ~is_held[:, None]
    # In units of the curve's own range, the weights are about as stiff as the knots.
    directions = jax.scipy.linalg.block_diag(jnp.diag(is_free * spread), follows.astype(spread.dtype))
    return _Face(rows, optimum, weights, leader, directions, rows)


def _cone_weights(rows: UnitRows, optimum: Optimum, resting: Array) -> tuple[Array, Array]:
    """The weights that give the optimum's curve, and which of them its shape leaves free."""
    frame = rows.frame(optimum.knots)
    coef = optimum.coef[frame.free]
    if not rows.shape:
        return coef, jnp.ones(len(coef), bool)
    cone = Cone.of(*generators(frame, rows.shape))
    weights = ConeProblem.of(jnp.eye(len(coef), dtype=coef.dtype), coef, cone).solve().weights
    is_free = cone.is_free | (weights > resting)
    return jnp.where(is_free, weights, 0), is_free


def _whitened(face: _Face) -> _Face:
    """With directions in which the Hessian is the identity, and zeros for those that the data leave open."""
    hessian = jax.hessian(face.deviance)(jnp.zeros_like(face.directions[0]))
    noise = DenseGram(hessian).noise
    diagonal = abs(hessian.diagonal())
    scale = jax.lax.rsqrt(diagonal + noise * diagonal.max())
    unit = hessian * scale[:, None] * scale[None]
    values, vectors = lapack.eigh(jnp.where(jnp.isfinite(unit).all(), unit, 0))
    root = vectors * scale[:, None] * jax.lax.rsqrt(values)[None]
    return face._replace(directions=face.directions @ jnp.where(values[None] > noise, root, 0))


def _newton_shift(face: _Face) -> Array:
    """Zero if the steps lead uphill or break the least gap, as they may where there was no optimum."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, shift, deviances = state
        deviance, gradient = jax.value_and_grad(face.deviance)(shift)
        return steps + 1, shift - gradient, jnp.asarray(deviances).at[steps].set(deviance)

    zeros = jnp.zeros_like(face.directions[0])
    first = (np.zeros((), "int32"), zeros, jnp.zeros(_NEWTON_STEPS, zeros.dtype))
    _, shift, deviances = iterate(jnp, step, lambda state: state[0] == _NEWTON_STEPS, first)
    is_downhill = deviances[-1] <= deviances[0] * (1 + np.finfo(zeros.dtype).eps ** 0.5)
    is_spaced = gaps_of(face.knots(shift)).min() >= face.rows.min_gap - 2 * resolution(zeros.dtype)
    return jnp.where(is_downhill & is_spaced, shift, 0)
