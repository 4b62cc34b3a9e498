"""The built-in steps. Listing one here enrols it in the contract tests and the reference."""

from foldwise.config import Registry

STEPS = Registry(
    __name__,
    select="choosing.Select",
    drop="choosing.Drop",
    as_category="categories.AsCategory",
    rare="categories.Rare",
    cross="crosses.Cross",
    user_id="crosses.UserId",
    count="counts.Count",
    distinct="counts.Distinct",
    frequency_flag="counts.FrequencyFlag",
    drop_rare_rows="counts.DropRareRows",
    bins="numbers.Bins",
    scale="numbers.Scale",
    clip="numbers.Clip",
    round="numbers.Round",
    digits="numbers.Digits",
    time_parts="times.TimeParts",
    since_last="times.SinceLast",
    tfidf="text.Tfidf",
    leaf_indices="trees.LeafIndices",
    select_best="trees.SelectBest",
    past_rate="history.PastRate",
    lag="history.Lag",
)
