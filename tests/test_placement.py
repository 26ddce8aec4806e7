"""Placing knots, and refusing options that make no sense."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import U, close

import jaxspline as js


@pytest.mark.parametrize(
    ("x", "knots"),
    [
        (np.r_[0:30.0, np.full(70, 30.0)], [6, 12, 18, 24]),
        (np.r_[np.zeros(70), 1:31.0], [6, 12, 18, 24]),
        (np.r_[0:10.0, np.full(80, 10.0), 11:21.0], [4, 8, 12, 16]),
    ],
)
def test_tied_quantiles_fall_back_to_distinct_values(x, knots):
    with pytest.warns(js.KnotWarning, match="distinct values") as caught:
        basis = js.BSpline(df=8).place(x)
    assert caught[0].filename == __file__
    close(basis.knots, knots)
    assert np.linalg.matrix_rank(basis(x)) == 8


def test_sizes_and_spacing():
    assert js.BSpline(df=7).place(U**2).df == js.BSpline(n_knots=3).df == 7
    assert js.Natural(df=5, intercept=False).place(U).knots.size == 4
    close(js.BSpline(n_knots=3, spacing="uniform").place(U**2).knots, [0.25, 0.5, 0.75])
    close(js.BSpline(n_knots=1, boundary=(0, 0.5)).place(U).knots, [0.25])
    close(js.RBF(df=3).place(U).centers, [0, 0.5, 1])
    placed = js.Natural(df=4).place(U)
    assert placed.place(10 * U) is placed
    close(js.Natural(knots=placed.knots[::-1], boundary=placed.boundary)(U), placed(U), 0)


def test_a_period_is_never_guessed():
    hours = np.arange(24.0)
    fit = js.fit(hours, np.sin(2 * np.pi * hours / 24), js.BSpline(df=10, period=24))
    close(fit([0, 24, -1, 23]), [0, 0, -0.2588, -0.2588], 1e-3)
    close(fit.spline(jnp.float32(-1e-8)), fit(0), 1e-6)


def test_one_rounding_step_outside_is_inside():
    basis = js.MSpline(knots=[0.05], boundary=(0, 0.1))
    close(basis(np.float32(0.1)), basis(0.1))
    close(basis(jnp.float32(0.1)), basis(0.1), 1e-6)


def test_knots_that_float32_cannot_resolve_are_refused():
    with pytest.raises(ValueError, match="Rescale"):
        js.BSpline(df=7).place(1.7e9 + 60 * np.arange(101.0))(jnp.float32(1.7e9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.BSpline(df=5)(0.5), r"place\(x\)"),
        (lambda: js.BSpline().place(U), "has no size"),
        (lambda: js.BSpline(df=3), "Try df=4"),
        (lambda: js.BSpline(df=7, continuity=1), "df=6 or df=8"),
        (lambda: js.BSpline(df=5, n_knots=2), "only one of"),
        (lambda: js.BSpline(nknots=2), "no argument 'nknots'"),
        (lambda: js.BSpline(knots=5), "n_knots="),
        (lambda: js.BSpline(df=5.5), "df must be a whole number"),
        (lambda: js.BSpline(degree=1000), "degree is limited to 20"),
        (lambda: js.BSpline(df=10**9), "df is limited to 4,096"),
        (lambda: js.BSpline(continuity=3), "continuity is limited to 2"),
        (lambda: js.BSpline(knots=[0.5, 1.5], boundary=(0, 1)), "strictly inside"),
        (lambda: js.BSpline(knots=[0.5, 1.5]).place(U), "strictly inside"),
        (lambda: js.BSpline(knots=[0.5] * 5), "0.5 more than 4"),
        (lambda: js.BSpline(knots=[np.nan]), "knots must be finite"),
        (lambda: js.BSpline(boundary=(1, 0)), "low < high"),
        (lambda: js.BSpline(period=2, boundary=(0, 1)), "one period long"),
        (lambda: js.BSpline(period=2, extrapolate="linear"), "Drop extrapolate="),
        (lambda: js.Natural(extrapolate="cubic"), "extrapolate must be one of"),
        (lambda: js.Natural(df=3).place(np.full(20, 5.0)), "1 distinct value"),
        (lambda: js.Polynomial(3, orthogonal=True).place([0, 1, 2, 2]), "at most 2"),
        (lambda: js.Fourier(2, 0), "period must be one number, above 0"),
        (lambda: js.BSpline(df=4000).place(U * 1.0)(np.broadcast_to(0.5, 10**6)), "past the limit of 8 GiB"),
        (lambda: js.fit(U, U, js.BSpline(knots=np.linspace(0.1, 0.9, 10**5))), "past the limit of 4,096"),
        (lambda: js.Spline(js.Polynomial(2), [1, 2]), r"shape \(3,\)"),
        (lambda: jax.jit(js.BSpline(df=5).place)(U), "with_knots"),
    ],
)
def test_bad_options_name_their_remedy(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
