"""Pickles name only public classes and carry a version. Those of the releases still load."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
import xgboost as xgb
from sklearn.base import clone

import aliquot
from aliquot_xgboost import Subsample, XGBClassifier, XGBRanker, XGBRegressor

X = np.random.default_rng(0).normal(size=(200, 3))
Y = (X[:, 0] > 0).astype(int)
ANSWERS = np.array(["no", "yes"])[Y]


class OwnCallback(Subsample):
    def __init__(self):
        super().__init__("mvs", 0.3, seed=1)
        self.rate = "its own"
        self.version = 99


class OwnClassifier(XGBClassifier):
    def __init__(self, *, version=99, **options):
        super().__init__(**options)
        self.version = version


def names_in(value):
    """Return the classes and functions that a value's pickle names, as `"module name"`."""
    operations = pickletools.genops(pickle.dumps(value, protocol=2))
    return {argument for operation, argument, _ in operations if operation.name == "GLOBAL"}


def loaded_from(module, name, state):
    """Return what a pickle that names this class, and holds this state, is loaded as."""
    kind = pickle.loads(f"c{module}\n{name}\n.".encode())
    loaded = kind.__new__(kind)
    loaded.__setstate__(state)
    return loaded


def rows_used_by(callback):
    xgb.train({}, xgb.DMatrix(X, Y), 1, callbacks=[callback])
    return callback.used().tolist()


def test_a_used_callback_names_only_itself_and_its_sampler():
    callback = Subsample("mvs", 0.3, device="cpu", registry=aliquot.Registry.default())
    rows = rows_used_by(callback)
    assert names_in(callback) == {"aliquot_xgboost Subsample"} | names_in(aliquot.rows.MVS())
    assert callback.__getstate__()["version"] == 1
    assert rows_used_by(pickle.loads(pickle.dumps(callback))) == rows


@pytest.mark.parametrize(
    ("kind", "labels", "options"),
    [
        (XGBRegressor, Y, {}),
        (XGBClassifier, ANSWERS, {}),
        (XGBRanker, Y, {"qid": np.arange(200) // 10}),
    ],
)
def test_a_fitted_estimator_names_nothing_of_ours_but_its_class(kind, labels, options):
    model = kind(n_estimators=2).fit(X, labels, **options)
    ours = {name for name in names_in(model) if name.startswith("aliquot")}
    assert ours == {f"aliquot_xgboost {kind.__name__}"}
    assert model.__getstate__()["aliquot_state"]["version"] == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_later_version_is_refused():
    with pytest.raises(aliquot.InvalidValueError, match=r"Subsample .* version 2.*upgrade"):
        loaded_from("aliquot_xgboost", "Subsample", {"version": 2})
    for name in "XGBClassifier", "XGBRanker", "XGBRegressor":
        with pytest.raises(aliquot.InvalidValueError, match=rf"{name} .* version 2.*upgrade"):
            loaded_from("aliquot_xgboost", name, {"aliquot_state": {"version": 2}})


@pytest.mark.parametrize("module", ["_subsample", "_callback.subsample"])
def test_a_released_callback_loads(module):
    state = {
        "_sampler": aliquot.rows.MVS(),
        "_rate": 0.3,
        "_seed": 1,
        "_group": None,
        "_reweight": True,
        "_device": "auto",
        "_runs": None,
        "_histories": {},
        "version": "an attribute of the user's",
    }
    callback = loaded_from(f"aliquot_xgboost.{module}", "Subsample", state)
    assert rows_used_by(callback) == rows_used_by(Subsample("mvs", 0.3, seed=1))


def test_a_released_classifier_loads_with_its_classes():
    stock = xgb.XGBClassifier(n_estimators=2).fit(X, Y)
    state = vars(stock) | {"_classes": ("no", "yes")}
    model = loaded_from("aliquot_xgboost", "XGBClassifier", state)
    np.testing.assert_array_equal(model.predict(X), ANSWERS)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_subclasses_keep_their_own_attributes(copied):
    callback = copied(OwnCallback())
    assert (callback.rate, callback.version) == ("its own", 99)
    assert rows_used_by(callback) == rows_used_by(OwnCallback())

    model = OwnClassifier(n_estimators=2, verbosity=0).fit(X, ANSWERS)
    model.version = 7
    assert copied(model).version == clone(model).version == 7
    np.testing.assert_array_equal(copied(model).predict(X), ANSWERS)
