"""Every code block of the manual and every example runs, with warnings as errors: `pytest docs`."""

import re
import runpy
import sys
from pathlib import Path

import jax
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import optimize

matplotlib.use("Agg")
ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")
    # Each compiled program maps memory, and Linux limits how many mappings a process has.
    jax.clear_caches()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_code_blocks(page):
    exec(compile("\n".join(BLOCK.findall(page.read_text())), page.name, "exec"), {"__name__": "__main__"})


def check_survival(example):
    """Against an independent optimiser, and Kaplan-Meier."""
    basis, years, died = example["basis"], example["years"], example["died"]
    exposure, hazard = basis(years).sum(0), basis(years[died], derivative=1)
    best = optimize.minimize(
        lambda c: exposure @ c - np.log(hazard @ c).sum(), np.ones(6), bounds=[(1e-12, None)] * 6, tol=1e-14
    )
    assert example["log_likelihood"] == pytest.approx(-best.fun, abs=1e-4)
    assert abs(example["survival"] - example["kaplan_meier"].evaluate(example["grid"])).max() < 0.04


def check_kan(example):
    assert example["kan_error"] <= 1e-4


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, monkeypatch, capfd):
    monkeypatch.setattr(sys, "argv", [str(example)])
    results = runpy.run_path(str(example), run_name="__main__")
    if check := {"survival": check_survival, "kan": check_kan}.get(example.stem):
        check(results)
    printed = capfd.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed)
