"""The examples whose results have an oracle."""

import runpy

import numpy as np
import pytest
from common import ROOT
from scipy import optimize


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_survival_against_scipy_and_kaplan_meier(run):
    example = run("survival")
    basis, years, died = example["basis"], example["years"], example["died"]
    exposure, hazard = basis(years).sum(0), basis(years[died], derivative=1)
    best = optimize.minimize(
        lambda c: exposure @ c - np.log(hazard @ c).sum(), np.ones(6), bounds=[(1e-12, None)] * 6, tol=1e-14
    )
    assert example["log_likelihood"] == pytest.approx(-best.fun, abs=1e-4)
    assert abs(example["survival"] - example["kaplan_meier"].evaluate(example["grid"])).max() < 0.04


def test_refined_kan_reaches_a_small_error(run):
    assert run("kan")["kan_error"] <= 1e-4
