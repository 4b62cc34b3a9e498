import numpy as np
import pandas as pd
import pytest
from validation_helpers import create_competition, simulate_noise

from foldwise import FoldwiseError
from foldwise.scaffold.validation import choose_validation

DAYS = pd.date_range("2017-01-01", periods=600, freq="2D")
ISO_DATES = np.array(DAYS.strftime("%Y-%m-%d"))
PREFIXED_IDS = [f"ORD{index:05}" for index in range(600)]
PATIENTS = np.repeat(np.arange(100), 6)


def simulate_random_walk(row_count=600):
    frame = simulate_noise(row_count)
    return frame.assign(y=frame["y"].cumsum())


def simulate_patients():
    """Return six rows for each of 100 patients, whose features identify them and whose target is constant."""
    patient_values = simulate_noise(100, 4, seed=1).iloc[PATIENTS].reset_index(drop=True)
    return (patient_values + 0.05 * simulate_noise(600, 4)).round(4).assign(y=patient_values["y"])


def choose_settings(root, train, test=None, **settings):
    """Return the inferred `[validation]` settings, and the folds that they give."""
    validation, _ = choose_validation(create_competition(root, train, test, **settings), {})
    return validation, create_competition(root, train, test, **settings, validation=validation).folds


@pytest.mark.parametrize(
    "columns",
    [
        {"a": np.where(np.arange(600) % 50 == 7, "", ISO_DATES)},
        {"a": DAYS.as_unit("ms").astype("int64")},
        {"a": DAYS.strftime("%Y-%m")},
        {"a": DAYS.strftime("%Y%m")},
        {"a": DAYS.strftime("%b %Y")},
        {"a": DAYS.to_period("Q").astype(str)},
        {"a": np.arange(600)},
        {"a": np.arange(600) // 6},
        {"a": [f"d_{index // 3}" for index in range(600)]},
        {"year": DAYS.year, "month": DAYS.month_name(), "day": DAYS.day},
        {"a": DAYS.year, "b": DAYS.month, "c": DAYS.day},
        {"year": DAYS.isocalendar()["year"].to_numpy(), "week": DAYS.isocalendar()["week"].to_numpy()},
    ],
    ids=lambda columns: "-".join(str(values[-1]) for values in columns.values()),
)
def test_later_test_rows_give_time_folds_for_any_spelling(tmp_path, columns):
    frame = simulate_random_walk().assign(**columns)
    order = np.random.default_rng(0).permutation(498)
    validation, folds = choose_settings(tmp_path, frame.iloc[order], frame[498:])
    assert validation["scheme"] == "time"
    for split in folds.splits:
        assert len(split.valid_rows) >= 40
        assert order[split.train_rows].max() < order[split.valid_rows].min()


def test_test_period_that_overlaps_train_gives_windows_of_its_overhang(tmp_path):
    frame = simulate_noise(600).assign(date=np.repeat(ISO_DATES[:60], 10))
    validation, folds = choose_settings(tmp_path, frame[:500], frame[400:])
    assert validation["scheme"] == "time"
    assert list(folds.splits[-1].valid_rows) == list(range(400, 500))


def test_series_that_end_on_different_dates_each_lose_their_own_tail(tmp_path):
    frame = simulate_noise(600).assign(city=np.repeat(["a", "b"], 300), date=[*ISO_DATES[:300], *ISO_DATES[200:500]])
    is_test = np.arange(600) % 300 >= 250
    validation, folds = choose_settings(tmp_path, frame[~is_test], frame[is_test])
    assert validation["series"] == ["city"]
    assert list(folds.splits[-1].valid_rows) == [*range(200, 250), *range(450, 500)]
    assert list(folds.create_inner_split(folds.splits[-1]).valid_rows) == [*range(150, 200), *range(400, 450)]


def test_test_rows_before_train_hold_out_the_earliest_rows(tmp_path):
    frame = simulate_noise(600).assign(date=ISO_DATES)
    _, folds = choose_settings(tmp_path, frame[100:], frame[:100])
    assert list(folds.splits[-1].valid_rows) == list(range(100))
    assert list(folds.splits[-1].train_rows) == list(range(499, 99, -1))


@pytest.mark.parametrize("columns", [{"a": ISO_DATES}, {"a": np.arange(600)}])
def test_test_rows_in_gaps_of_train_give_blocks_as_long_as_the_gaps(tmp_path, columns):
    frame, is_test = simulate_random_walk().assign(**columns), np.arange(600) // 8 % 4 == 1
    validation, _ = choose_settings(tmp_path, frame[~is_test], frame[is_test])
    assert (validation["scheme"], validation["window"]) in [("group", "16d"), ("group", 8)]


@pytest.mark.parametrize(
    "ids", [np.arange(600), PREFIXED_IDS, [f"s{index % 2}_{ISO_DATES[index // 2]}" for index in range(600)]]
)
def test_time_in_the_id_gives_windows_as_long_as_the_test(tmp_path, ids):
    frame = simulate_random_walk().assign(id=ids)
    _, folds = choose_settings(tmp_path, frame[:500], frame[500:], id="id")
    assert list(folds.splits[-1].valid_rows) == list(range(400, 500))


def test_test_rows_in_gaps_of_prefixed_ids_give_whole_blocks(tmp_path):
    frame, is_test = simulate_random_walk().assign(id=PREFIXED_IDS), np.arange(600) // 8 % 4 == 1
    _, folds = choose_settings(tmp_path, frame[~is_test], frame[is_test], id="id")
    for split in folds.splits:
        assert set(np.bincount(np.asarray(split.valid_rows) // 8)) <= {0, 8}


def test_window_of_a_pattern_that_extracts_no_number_is_an_error(tmp_path):
    validation = {"scheme": "group", "column": "id", "pattern": "(D.*)", "window": 8}
    frame = simulate_noise(600).assign(id=PREFIXED_IDS)
    with pytest.raises(FoldwiseError, match="window needs numbers"):
        list(create_competition(tmp_path, frame, id="id", validation=validation).folds.splits)


@pytest.mark.parametrize(("id_name", "ids"), [("id", np.arange(600)), (None, np.arange(600)), ("id", PREFIXED_IDS)])
def test_counter_without_serial_dependence_is_not_a_time(tmp_path, id_name, ids):
    frame = simulate_noise(600).assign(id=ids)
    assert choose_settings(tmp_path, frame[:500], frame[500:], id=id_name)[0]["scheme"] == "kfold"


def test_counter_of_files_sorted_by_a_feature_is_not_a_time(tmp_path):
    frame = simulate_noise(600)
    frame = pd.concat([frame[:400].sort_values("x0"), frame[400:].sort_values("x0")])
    frame = frame.assign(id=np.arange(600), y=frame["y"] + frame["x0"])
    assert choose_settings(tmp_path, frame[:400], frame[400:], id="id")[0]["scheme"] == "kfold"


def test_drifting_measurements_keep_random_folds_and_are_named(tmp_path):
    frame = simulate_noise(600)
    frame = frame.assign(y=frame["y"] + frame["x0"], x1=(10 * frame["x1"]).round())
    test = frame[400:].assign(x0=frame["x0"] + 3, x1=frame["x1"] + 20)
    validation, reason = choose_validation(create_competition(tmp_path, frame[:400], test), {})
    assert validation["scheme"] == "kfold"
    assert "'x0'" in reason


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (PATIENTS, {}),
        (np.random.default_rng(0).permutation(100)[PATIENTS], {}),
        (np.random.default_rng(0).random(100).round(6)[PATIENTS], {}),
        ([f"the long name of patient {index}" for index in PATIENTS], {"columns": {"a": "text"}}),
        (PATIENTS, {"exclude": ["a"]}),
        ([f"{patient:04}_{index % 6:02}" for index, patient in enumerate(PATIENTS)], {"id": "a"}),
    ],
    ids=["sequential", "integer", "float", "text", "excluded", "id"],
)
def test_new_entities_are_held_out_whole_for_any_spelling(tmp_path, values, settings):
    frame = simulate_patients().assign(a=values)
    validation, folds = choose_settings(tmp_path, frame[:420], frame[420:], **settings)
    assert (validation["scheme"], validation["column"]) == ("group", "a")
    for split in folds.splits:
        assert not set(PATIENTS[split.train_rows]) & set(PATIENTS[split.valid_rows])


def test_coarsest_new_entity_is_chosen(tmp_path):
    frame = simulate_patients().assign(patient=PATIENTS * 37 % 100, hospital=PATIENTS // 10 * 3 % 10, ward=PATIENTS % 5)
    assert choose_settings(tmp_path, frame[:420], frame[420:])[0]["column"] == "hospital"


def test_partly_new_entities_give_folds_with_the_same_share_of_new_rows(tmp_path):
    frame = simulate_patients().assign(a=PATIENTS * 37 % 100)
    is_test = (PATIENTS >= 85) | (np.arange(600) % 6 == 0)
    _, folds = choose_settings(tmp_path, frame[~is_test], frame[is_test])
    patients = PATIENTS[~is_test]
    is_new = [~np.isin(patients[split.valid_rows], patients[split.train_rows]) for split in folds.splits]
    assert np.concatenate(is_new).mean() == pytest.approx(90 / 175, abs=0.05)


@pytest.mark.parametrize(("is_test", "expected"), [(PATIENTS >= 70, "group"), (np.arange(600) % 3 == 0, "kfold")])
def test_train_only_entities_are_groups_only_if_test_rows_resemble_none(tmp_path, is_test, expected):
    frame = simulate_patients().assign(a=PATIENTS)
    assert choose_settings(tmp_path, frame[~is_test], frame[is_test].drop(columns="a"))[0]["scheme"] == expected


def test_entities_on_both_sides_keep_random_folds(tmp_path):
    frame = simulate_patients().assign(patient=PATIENTS).sample(frac=1, random_state=0)
    assert choose_settings(tmp_path, frame[:420], frame[420:])[0]["scheme"] == "kfold"


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (simulate_patients().assign(a=PATIENTS), "group"),
        (simulate_random_walk().assign(a=ISO_DATES), "time"),
        (simulate_noise(600).assign(a=ISO_DATES, patient=PATIENTS), "kfold"),
    ],
)
def test_without_a_test_file_the_dependence_of_the_target_decides(tmp_path, frame, expected):
    assert choose_settings(tmp_path, frame.sample(frac=1, random_state=0))[0]["scheme"] == expected


def test_later_test_rows_of_new_entities_raise_with_the_flags_for_both(tmp_path):
    frame = simulate_noise(600).assign(date=ISO_DATES, a=[f"p{index % 40 + index // 500 * 40}" for index in range(600)])
    expected = r"validation.scheme=time --set validation.column=date.*\n.*scheme=group --set validation.column=a"
    with pytest.raises(FoldwiseError, match=expected):
        choose_settings(tmp_path, frame[:500], frame[500:])


def test_date_prefix_of_a_composite_id_gives_time_folds(tmp_path):
    frame = simulate_random_walk().assign(id=[f"{ISO_DATES[index // 3]}_{index % 3}" for index in range(600)])
    validation, folds = choose_settings(tmp_path, frame[:510].sample(frac=1, random_state=0), frame[510:], id="id")
    assert (validation["scheme"], validation["pattern"]) == ("time", "^([^_]*)")
    assert folds.is_temporal


def test_unnamed_day_number_of_shuffled_ragged_series_gives_time_folds(tmp_path):
    frame = simulate_noise(600).assign(a=np.arange(600) // 100, b=np.arange(600) % 100)
    frame = frame[frame["b"] < 40 + 12 * frame["a"]].sample(frac=1, random_state=0)
    is_test = frame["b"] >= 30 + 12 * frame["a"]
    validation, _ = choose_settings(tmp_path, frame[~is_test], frame[is_test])
    assert (validation["scheme"], validation["column"], validation["series"]) == ("time", "b", ["a"])


def test_entity_inside_a_path_feature_gives_group_folds(tmp_path):
    frame = simulate_patients().assign(path=[f"s{patient}/{index % 6}.png" for index, patient in enumerate(PATIENTS)])
    validation, folds = choose_settings(tmp_path, frame[:420], frame[420:])
    assert (validation["scheme"], validation["column"]) == ("group", "path")
    assert not set(PATIENTS[folds.splits[0].train_rows]) & set(PATIENTS[folds.splits[0].valid_rows])


def test_few_entities_that_only_train_names_give_group_folds(tmp_path):
    sites = np.repeat(np.arange(10), 60)
    frame = simulate_noise(10, 4, seed=1).iloc[sites].reset_index(drop=True) + 0.05 * simulate_noise(600, 4)
    validation, _ = choose_settings(tmp_path, frame.assign(a=sites)[:360], frame[360:], exclude=["a"])
    assert (validation["scheme"], validation["column"]) == ("group", "a")


def test_float_written_with_another_precision_in_test_is_no_entity(tmp_path):
    frame = simulate_noise(600).assign(price=np.random.default_rng(0).choice(np.sqrt(np.arange(2, 42)), 600))
    assert choose_settings(tmp_path, frame[:400], frame[400:].round(5))[0]["scheme"] == "kfold"


def test_repeated_rate_yields_to_an_autocorrelated_id(tmp_path):
    frame = simulate_random_walk().assign(id=np.arange(600), rate=simulate_noise(100)["x0"].to_numpy()[PATIENTS])
    validation, _ = choose_settings(tmp_path, frame[:480], frame[480:], id="id")
    assert (validation["scheme"], validation["column"]) == ("time", "id")


@pytest.mark.parametrize(("is_random_split", "expected"), [(True, "kfold"), (False, "time")])
def test_renumbered_random_split_of_a_drifting_file_is_not_time(tmp_path, is_random_split, expected):
    frame = simulate_noise(1200)
    frame["x0"] += np.sin(np.arange(1200) / 150)
    frame["y"] += 2 * frame["x0"]
    is_test = np.arange(1200) % 3 == 0 if is_random_split else np.arange(1200) >= 800
    frame = pd.concat([frame[~is_test], frame[is_test]]).assign(id=np.arange(1200))
    assert choose_settings(tmp_path, frame[:800], frame[800:], id="id")[0]["scheme"] == expected


@pytest.mark.parametrize(
    "feature",
    [np.sin(np.arange(600) / 24), np.arange(600) / 10 + simulate_noise(600)["x0"]],
    ids=["seasonal", "rising"],
)
def test_seasonal_or_rising_feature_does_not_hide_the_id_as_time(tmp_path, feature):
    frame = simulate_random_walk().assign(id=np.arange(600), a=feature)
    validation, _ = choose_settings(tmp_path, frame[:450], frame[450:], id="id")
    assert (validation["scheme"], validation["column"]) == ("time", "id")
