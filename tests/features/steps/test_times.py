from step_helpers import assert_close


def test_time_parts_match_pandas(build_dataset, frame):
    times = frame["when"].dt
    expected_parts = {
        "year": times.year,
        "month": times.month,
        "week_of_year": times.isocalendar().week,
        "day_of_year": times.day_of_year,
        "day_of_month": times.day,
        "day_of_week": times.day_of_week + 1,
        "hour_of_day": times.hour,
        "minute_of_hour": times.minute,
        "date": frame["when"].to_numpy().astype("datetime64[D]").astype(int),
    }
    dataset = build_dataset({"use": "time_parts", "parts": list(expected_parts)})
    for part, expected in expected_parts.items():
        assert_close(dataset[f"when_{part}"], expected)


def test_since_last_matches_pandas_group_differences(build_dataset, frame):
    dataset = build_dataset({"use": "since_last", "columns": "shop"})
    assert_close(dataset["shop_since_last"], frame.groupby("shop")["when"].diff().dt.total_seconds())
