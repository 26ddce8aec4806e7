"""Files that released versions wrote open whole, and give the answers that they gave then."""

import json

import equinox as eqx
import numpy as np
import pytest
import saved_layers
from common import close
from saved_fits import SAVED, answers, predictions

import jaxspline as js

FIRST = json.loads((SAVED / "1" / "answers.json").read_text())
RECORDED = {
    file: wanted
    for path in sorted(SAVED.glob("*/answers.json"))
    if path.parent.name != "1"
    for file, wanted in json.loads(path.read_text()).items()
}


def assert_same(ours, wanted, tolerance, where):
    """Numbers agree relative to the largest in their array, and all else exactly."""
    if isinstance(wanted, dict):
        for key in wanted:
            assert_same(ours[key], wanted[key], tolerance, f"{where}.{key}")
    elif isinstance(wanted, list) and wanted and isinstance(wanted[0], dict):
        for index, pair in enumerate(zip(ours, wanted, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{index}]")
    elif np.asarray(wanted).dtype.kind == "f":
        values = np.asarray(wanted)
        scale = abs(values[np.isfinite(values)]).max(initial=0)
        np.testing.assert_allclose(ours, values, rtol=0, atol=tolerance * scale, err_msg=where, strict=True)
    else:
        assert ours == wanted, where


def test_every_saved_file_has_answers():
    assert {f"{path.parent.name}/{path.stem}" for path in SAVED.glob("*/*.npz")} == set(RECORDED)


@pytest.mark.parametrize("file", RECORDED)
def test_saved_fits_give_every_answer(file):
    fit, name = js.load(SAVED / f"{file}.npz"), file.split("/")[1]
    assert_same(answers(name, fit), RECORDED[file], 1e-9, file)
    assert f"n = {fit.n}" in fit.summary()


@pytest.mark.parametrize("file", RECORDED)
def test_an_old_fit_saved_again_is_the_same_to_the_bit(file, tmp_path):
    name = file.split("/")[1]
    fit = js.load(SAVED / f"{file}.npz")
    fit.save(tmp_path / "fit")
    assert json.dumps(answers(name, js.load(tmp_path / "fit"))) == json.dumps(answers(name, fit))


@pytest.mark.parametrize("name", FIRST)
def test_the_first_files_predict_as_when_they_were_written(name):
    close(predictions(name, js.load(SAVED / "1" / f"{name}.npz")), FIRST[name], 1e-9)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/layers.eqx")), ids=lambda path: path.parent.name)
def test_saved_layers_give_the_same_function(path):
    model = eqx.tree_deserialise_leaves(path, saved_layers.template())
    wanted = json.loads(path.with_suffix(".json").read_text())
    assert_same(saved_layers.answers(model), wanted, 1e-5, "layers")
