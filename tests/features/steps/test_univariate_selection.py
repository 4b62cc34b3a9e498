import numpy as np
import pandas as pd

from foldwise.features.step import Labels
from foldwise.features.steps.univariate_selection import SelectCorrelated
from foldwise.storage.columns import Column, Frame


def test_kept_columns_have_the_largest_correlation_with_any_output():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(5, 2, (200, 40))).add_prefix("x")
    targets = np.column_stack([table["x3"] - table["x7"], -table["x20"]]) + rng.normal(size=(200, 2))
    table = table.mask(rng.random(table.shape) < 0.1).assign(constant=0.1, empty=np.nan)
    frame = Frame({name: Column.from_numbers(table[name].to_numpy()) for name in table}, range(200))
    step = SelectCorrelated(keep=10).bind(frame.columns)
    kept_names = step.fit(frame, Labels(targets, ["a", "b"], "regression"))
    imputed = table.iloc[:, :40].fillna(table.mean())
    expected = pd.concat([imputed.corrwith(pd.Series(target)).abs() for target in targets.T], axis=1).max(axis=1)
    assert kept_names == expected.nlargest(10).index.tolist()
    assert set(kept_names[:3]) == {"x3", "x7", "x20"}
    assert len(step.removes([*table, "other"], kept_names)) == 32
