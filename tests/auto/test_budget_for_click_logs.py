from foldwise.auto.budget import BudgetAllocator
from foldwise.auto.portfolio import SELECTED_FEATURES, build_portfolio
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.recipes import build_standard_recipes
from foldwise.auto.state import AutoState


def test_allocator_on_large_click_log_gives_all_rows_only_to_hashed_learners(project):
    competition = project.write_competition().create_builder().competition
    cardinalities = {f"c{exponent}": 10**exponent for exponent in range(1, 7)}
    profile = DatasetProfile({}, 40_000_000, {}, [], cardinalities, [], {}, [], False)
    allocator, recipes = BudgetAllocator(competition, AutoState(), 60, 1), build_standard_recipes(profile, 1)
    allocator._train_row_count = allocator._total_row_count = profile.row_count
    unsampled_kinds = set()
    for model in build_portfolio(profile, False, 1):
        if model.features[0] != SELECTED_FEATURES:
            config = allocator.allocate_budget(model, [recipes[model.features[0]]], 30)
            if config and "train_share" not in config.settings:
                unsampled_kinds.add(model.kind)
    assert {"ftrl"} <= unsampled_kinds <= {"ftrl", "fm", "ffm", "sparse_mlp"}
