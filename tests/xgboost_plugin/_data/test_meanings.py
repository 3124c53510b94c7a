"""A column means the same in training and in scoring, or the call is refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st

import aliquot
from aliquot.sources import Files
from aliquot_xgboost import XGBClassifier, cv, matrix, predict, prepare, train

LOGISTIC = {"objective": "binary:logistic"}
DAYS = pd.date_range("2024-01-01", periods=360)
IS_LATE = np.arange(360) >= 180
DATED = pd.DataFrame({"day": DAYS, "late": IS_LATE})


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def dated_model():
    """It has been through its saved form."""
    return xgb.Booster(model_file=train(LOGISTIC, DATED, "late", 10).save_raw())


def saved(text, name="new.csv"):
    Path(name).write_text(text)
    return name


def write_twelve_parts():
    values = np.arange(1200.0)
    Path("parts").mkdir()
    for number, part in enumerate(np.split(values, 12)):
        pq.write_table(pa.table({"x": part, "y": part >= 1000}), f"parts/part-{number}.parquet")
    return values >= 1000


def test_rows_are_not_matched_by_position_while_the_order_of_the_files_is_in_doubt():
    labels = write_twelve_parts()
    model = train(LOGISTIC, "parts", "y", 10)
    for call in (
        lambda: train(LOGISTIC, "parts", labels, 1, columns=["x"]),
        lambda: matrix("parts", "y", weight=labels + 1.0),
        lambda: predict(model, "parts"),
        lambda: aliquot.sketch("parts", weight=labels + 1.0),
        lambda: cv(LOGISTIC, "parts", "y", 1, folds=[(np.arange(600), np.arange(600, 1200))]),
    ):
        with pytest.raises(aliquot.InvalidValueError, match=r"part-11.*part-2.* order='number'"):
            call()


def test_numbers_in_names_sort_as_numbers_or_as_text_when_that_is_asked_for():
    labels = write_twelve_parts()
    in_number_order = Files("parts", order="number")
    model = train(LOGISTIC, in_number_order, labels, 10, columns=["x"])
    assert np.mean((predict(model, in_number_order) > 0.5) == labels) > 0.99
    by_name = predict(model, Files("parts", order="name")) > 0.5
    assert by_name[210:400].all()
    assert not by_name[400:1190].any()


@pytest.mark.parametrize("build", [matrix, lambda *data: train(LOGISTIC, *data, 1)])
def test_timestamps_that_float32_would_merge_are_refused(build):
    times = pd.date_range("2024-01-01", periods=1000, freq="100ms")
    with pytest.raises(aliquot.InvalidValueError, match=r"'at' has times too close .* subtract"):
        build({"at": times}, np.arange(1000) >= 250)


def test_the_same_times_as_durations_are_told_apart():
    table = {"at": pd.to_timedelta(np.arange(200) / 2, unit="s")}
    labels = np.arange(200) >= 50
    np.testing.assert_array_equal(predict(train(LOGISTIC, table, labels, 10), table) > 0.5, labels)


@pytest.mark.parametrize(
    "days",
    [
        DAYS.date,
        DAYS.as_unit("s"),
        DAYS.as_unit("ns"),
        DAYS.tz_localize("UTC"),
        pd.Categorical(DAYS),
    ],
)
def test_every_type_of_a_date_scores_the_same(dated_model, days):
    scores = predict(dated_model, pd.DataFrame({"day": days}))
    np.testing.assert_array_equal(scores > 0.5, IS_LATE)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y %H:%M"])
def test_every_spelling_of_a_date_scores_the_same(dated_model, spelling):
    DATED.to_csv("new.csv", index=False, date_format=spelling)
    np.testing.assert_array_equal(predict(dated_model, "new.csv"), predict(dated_model, DATED))


@pytest.mark.parametrize("days", [45292 + np.arange(360), DAYS.astype("int64"), DAYS - DAYS[0]])
def test_a_column_that_changed_its_kind_is_refused_by_every_route(dated_model, days):
    old = prepare(DATED, "late")
    changed = DATED.assign(day=days)
    for call in (
        lambda: predict(dated_model, changed),
        lambda: predict(train(LOGISTIC, matrix(DATED, "late"), 1), changed),
        lambda: train(LOGISTIC, DATED, "late", 1, evals=[(changed, "new")]),
        lambda: train(LOGISTIC, changed, "late", 1, xgb_model=dated_model),
        lambda: train(LOGISTIC, matrix(changed, "late"), 1, xgb_model=dated_model),
        lambda: matrix(changed, "late", ref=matrix(DATED, "late")),
        lambda: train(LOGISTIC, old, evals=[(prepare(changed, ref=old), "new")]),
    ):
        with pytest.raises(aliquot.InvalidTypeError, match=r"'day' holds .* dates or timestamps"):
            call()


def test_a_spreadsheets_serial_dates_are_refused(dated_model):
    with pytest.raises(aliquot.InvalidTypeError, match="'day' holds numbers"):
        predict(dated_model, saved("day,late\n45292,0\n45600,1\n"))


def test_a_column_without_values_has_no_kind(dated_model):
    expected = dated_model.inplace_predict(np.full((2, 1), np.nan))
    np.testing.assert_array_equal(predict(dated_model, saved("day,n\n,1\n,2\n")), expected)


def test_local_times_are_not_scored_as_those_of_a_zone(dated_model):
    with pytest.raises(aliquot.InvalidTypeError, match="'day' has a time zone, and had none"):
        predict(dated_model, pd.DataFrame({"day": DAYS.tz_localize("Asia/Tokyo")}))


@pytest.mark.parametrize(("spelling", "is_late"), [("%d/%m/%Y", True), ("%m/%d/%Y", False)])
def test_a_doubtful_date_is_read_as_those_of_training_were(spelling, is_late):
    DATED.to_csv("old.csv", index=False, date_format=spelling)
    model = train(LOGISTIC, "old.csv", "late", 10)
    assert (predict(model, saved("day,late\n01/12/2024,\n"))[0] > 0.5) == is_late


def test_a_doubtful_number_is_read_as_those_of_training_were():
    rows = "".join(f"{people},5;{int(people > 900)}\n" for people in range(0, 2000, 10))
    model = train(LOGISTIC, saved("people;big\n" + rows, "old.csv"), "big", 10)
    scores = predict(model, saved("people;big\n1.234;\n1,234;\n"))
    assert (scores > 0.5).tolist() == [True, False]
    with pytest.raises(aliquot.InvalidValueError, match=r"'people' .* decimal="):
        predict(model, saved("people,big\n1.234,\n"))


@settings(max_examples=20)
@given(st.sampled_from([str.upper, str.lower, str.swapcase]), st.sampled_from(["{}", " {} "]))
def test_a_category_scores_the_same_in_any_letter_case(change, padding):
    towns = ["Oslo", "Lima", "Köln"]
    model = train({}, {"town": towns * 20}, [1, 2, 3] * 20, 5)
    respelt = [padding.format(change(town)) for town in towns]
    expected = predict(model, {"town": towns})
    assert len(set(expected)) == 3
    np.testing.assert_array_equal(predict(model, {"town": respelt}), expected)


def test_categories_that_differ_in_case_alone_stay_apart():
    model = train({}, {"unit": ["mW", "MW"] * 20}, [1, 9] * 20, 5)
    low, high = predict(model, {"unit": ["mW", "MW"]})
    assert low < 3 < 7 < high
    with pytest.warns(aliquot.AliquotWarning, match="unit"):
        predict(model, {"unit": ["mw"]})


def model_of(*categories):
    labels = list(range(len(categories)))
    return train({}, {"answer": list(categories) * 20}, labels * 20, 5)


@pytest.mark.parametrize(
    ("categories", "respelt"),
    [
        (["yes", "no", "unsure"], [True, False]),
        (["Y", "N"], ["true", "false"]),
        (["true", "false"], ["Yes", "No"]),
        (["Y", "N", "T", "F"], ["y", "n"]),
    ],
)
def test_true_and_false_score_the_same_in_any_spelling(categories, respelt):
    model = model_of(*categories)
    expected = predict(model, {"answer": categories[:2]})
    np.testing.assert_array_equal(predict(model, {"answer": respelt}), expected)


@pytest.mark.parametrize(("categories", "new"), [(["A", "B", "F"], "N"), (["NO", "SE"], "F")])
def test_a_grade_or_a_country_is_not_taken_for_false(categories, new):
    model = model_of(*categories)
    with pytest.warns(aliquot.AliquotWarning, match="count as missing"):
        predict(model, {"answer": [new]})
    with pytest.raises(aliquot.InvalidTypeError, match="'answer' holds bool, and held text"):
        predict(model, {"answer": [False]})


@pytest.mark.parametrize("as_dictionary", [False, True])
def test_string_views_may_hold_respelt_and_unseen_categories(as_dictionary):
    model = model_of("Oslo", "Lima")
    views = pa.array(["LIMA", "Bath"], pa.string_view())
    if as_dictionary:
        views = pa.DictionaryArray.from_arrays([0, 1], views)
    with pytest.warns(aliquot.AliquotWarning, match="count as missing"):
        scores = predict(model, pa.table({"answer": views}))
    np.testing.assert_array_equal(scores, predict(model, {"answer": ["Lima", None]}))


@pytest.mark.parametrize("as_dictionary", [False, True])
def test_paged_folds_take_string_views_of_many_categories(as_dictionary):
    names = [f"shop {number}" for number in range(1000)]
    codes = np.arange(3000) % 1000

    def scores(kind):
        column = pa.array([names[code] for code in codes], kind)
        if as_dictionary:
            column = pa.DictionaryArray.from_arrays(codes, pa.array(names, kind))
        return cv({}, pa.table({"shop": column}), codes % 2, 1, external_memory=True)

    pd.testing.assert_frame_equal(scores(pa.string_view()), scores(pa.string()))


def test_numbers_do_not_stand_for_codes_that_had_leading_zeros():
    model = train({}, {"zip": ["00501", "20000"] * 20}, [1, 9] * 20, 5)
    with pytest.raises(aliquot.InvalidTypeError, match=r"'zip' holds int64, and held text"):
        predict(model, {"zip": [501, 20000]})


@pytest.mark.parametrize(("trained", "mangled"), [("00501", "501"), ("3.10", "3.1"), ("7", "7.0")])
def test_a_code_that_a_spreadsheet_took_for_a_number_is_refused(trained, mangled):
    model = model_of(trained, "20000")
    with pytest.raises(aliquot.InvalidValueError, match=f"'{mangled}' where training had"):
        predict(model, saved(f"answer,n\n20000,1\n{mangled},2\n"))
    with pytest.warns(aliquot.AliquotWarning, match="count as missing"):
        predict(model, saved("answer,n\n2000,1\n70,2\n"))


def test_codes_in_place_of_names_are_refused():
    model = model_of("Oslo", "Lima")
    with pytest.raises(aliquot.InvalidTypeError, match="'answer' holds numbers, and held text"):
        predict(model, saved("answer,n\n0,1\n1,2\n"))


@pytest.mark.parametrize("text_type", [pa.string(), pa.string_view()])
@pytest.mark.parametrize(
    "values",
    [
        pa.array(np.arange(360) / 4),
        pa.array(IS_LATE),
        pa.array(DAYS.date),
        pa.array(DAYS.tz_localize("Asia/Tokyo")),
        pa.array(np.arange(360, dtype="i4") * 60, pa.time32("s")),
    ],
)
def test_values_that_turned_into_text_score_as_themselves(values, text_type):
    model = train(LOGISTIC, {"x": values}, IS_LATE, 10)
    text = values.cast(pa.string()).cast(text_type)
    for column in text, pa.DictionaryArray.from_arrays(np.arange(360), text):
        np.testing.assert_array_equal(predict(model, pa.table({"x": column})) > 0.5, IS_LATE)


@pytest.mark.parametrize("text", ["1,250", "12 kg", "01/02/2024"])
def test_text_that_leaves_doubt_is_refused(dated_model, text):
    for model in dated_model, train({}, {"day": [1, 2]}, [1, 2], 1):
        with pytest.raises(aliquot.InvalidTypeError, match=f"'day' holds text such as '{text}'"):
            predict(model, {"day": [text]})


@pytest.mark.parametrize("odd", ["twelve", "1.250"])
def test_the_error_quotes_the_value_that_cannot_be_read(odd):
    model = train({}, {"price": [1, 2]}, [1, 2], 1)
    with pytest.raises(aliquot.InvalidTypeError, match=f"text such as '{odd}'.* decimal point"):
        predict(model, {"price": ["2", None, "950"] * 100 + [odd, "3"]})


def test_text_may_give_utc_and_nanoseconds_but_no_other_zone_than_training_had(dated_model):
    days = ["2024-01-05T00:00:00Z", "2024-12-05T00:00:00.123456789+00:00"]
    assert (predict(dated_model, {"day": days}) > 0.5).tolist() == [False, True]
    with pytest.raises(aliquot.InvalidTypeError, match=r"09:00'.* a zone as in training"):
        predict(dated_model, {"day": [*days, "2024-01-05T00:00:00+09:00"]})


def test_integer_categories_may_come_as_text():
    model = train({}, pd.DataFrame({"shop": pd.Categorical([1, 2] * 20)}), [1, 9] * 20, 5)
    expected = predict(model, {"shop": [1, 2]})
    np.testing.assert_array_equal(predict(model, {"shop": [" 1", "2 "]}), expected)
    with pytest.raises(aliquot.InvalidTypeError, match=r"'shop' .* 'web'"):
        predict(model, {"shop": ["1", "web"]})


def test_a_file_s_own_decimal_commas_outweigh_the_points_of_training():
    rows = "".join(f"{people}.5;0.25;{int(people > 900)}\n" for people in range(0, 2000, 10))
    model = train(LOGISTIC, saved("people;rate;big\n" + rows, "old.csv"), "big", 10)
    with pytest.raises(aliquot.InvalidValueError, match=r"'people' .* decimal="):
        predict(model, saved("people;rate;big\n1.234;0,25;\n"))


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
def test_a_missing_label_is_no_class(form):
    features = np.arange(30.0)[:, None]
    labels = form(["yes", "no", "yes"] * 9 + ["no", np.nan, "no"])
    with pytest.raises(aliquot.InvalidValueError, match="label of row 28 is missing"):
        train(LOGISTIC, features, labels, 1)
    with pytest.raises(aliquot.InvalidValueError, match="label of row 28 is missing"):
        XGBClassifier(n_estimators=1).fit(features, labels)


@pytest.mark.parametrize("n_values", [5, 5000, 50_000])
@pytest.mark.parametrize("beyond", [-1e9, 3, 1e9])
def test_a_value_beyond_the_training_range_has_one_score_by_every_route(n_values, beyond):
    values = np.resize(np.linspace(0, 1, n_values), 50_000)
    values[::3] = np.nan
    table = {"x": values, "y": np.isnan(values)}
    built = matrix(table, "y")
    new = {"x": [beyond, 0.5], "y": [False, False]}
    for model in xgb.train(LOGISTIC, built, 10), train(LOGISTIC, table, "y", 10):
        scores = predict(model, new)
        assert scores.max() < 0.05
        np.testing.assert_allclose(model.predict(matrix(new, "y", ref=built)), scores, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:(?s).*old encoding for string category")  # from XGBoost 3.5
def test_the_stored_schema_of_version_2_holds_new_data_to_its_columns():
    path = Path(__file__).with_name("schema-v2.json")
    assert json.loads(xgb.Booster(model_file=path).attr("aliquot_schema"))["version"] == 2
    new = saved("day;town;price\n01/12/2024;OSLO;1,250\n01/02/2024;lima;1,250\n")
    assert predict(path, new, labels=True).tolist() == ["late", "early"]
    with pytest.raises(aliquot.InvalidTypeError, match="'day' holds numbers"):
        predict(path, {"day": [45292], "town": ["Oslo"], "price": [1.25]})


def test_a_model_without_recorded_columns_scores_as_it_did(dated_model):
    older = dated_model.copy()
    older.set_attr(aliquot_schema=None)
    seconds = DAYS.as_unit("s").astype("int64")
    np.testing.assert_array_equal(predict(older, {"day": seconds}) > 0.5, IS_LATE)
