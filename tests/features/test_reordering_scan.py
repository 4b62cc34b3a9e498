import pytest

from foldwise.features.reordering_scan import may_reorder_rows

HELPER_SOURCE = "def sort_rows(frame):\n    return frame.sort('x')\n"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("frame.sort_values('x').reset_index(drop=True)", True),
        ("frame.sort_values('x', ignore_index=True)", True),
        ("frame.merge(other, how='left', sort=True)", True),
        ("frame.merge(other, how='outer')", True),
        ("{'a': np.sort(frame.x)}", True),
        ("{'a': sorted(frame['x'])}", True),
        ("sort_rows(frame)", True),
        ("other.merge(frame, how='left')", True),
        ("pd.merge(other, frame)", True),
        ("pd.merge(frame, other, on='g')", False),
        ("frame.sort_values('x')", False),
        ("frame.merge(other, how='left')", False),
        ("frame[sorted(frame.columns, reverse=True)]", False),
        ("frame.x.map(dict(enumerate(np.sort(frame.x.unique()))))", False),
        ("{'a': np.sort(frame.values, axis=1)[:, 0]}", False),
        ("{'a': frame.groupby('g', sort=False).x.transform('mean').values}", False),
        ("frame.select(pl.col('x').list.sort())", False),
    ],
)
def test_may_reorder_rows_flags_only_reachable_calls_that_lose_the_row_order(tmp_path, expression, expected):
    path = tmp_path / "steps.py"
    path.write_text(f"{HELPER_SOURCE}def step(frame):\n    return {expression}\n", "utf-8")
    assert may_reorder_rows(path, "step") is expected
