import numpy as np

from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.variants import bag_model, has_shorter_training, scale_up_model, suggest_variant
from foldwise.models.learners import LEARNERS

BOOSTER = PortfolioModel("auto_boost", "boost", ["auto_trees"], 1, params={"bins": 64})


def test_suggest_variant_samples_near_best_trials():
    def suggest_leaf_counts(best_leaf_count):
        trials = [({"leaves": int(n)}, abs(np.log(n / best_leaf_count))) for n in np.geomspace(4, 256, 20)]
        variants = [suggest_variant(BOOSTER, number, trials) for number in range(5)]
        assert all(LEARNERS["boost"].parse_settings(variant.params, "").bins == 64 for variant in variants)
        return [variant.params["leaves"] for variant in variants]

    assert np.median(suggest_leaf_counts(6)) < 20 < 80 < np.median(suggest_leaf_counts(200))


def test_suggest_variant_with_list_choices_gives_valid_params():
    parent = PortfolioModel("auto_mlp", "mlp", ["auto_smooth"], 1)
    trials = [({"hidden": [128], "dropout": 0.9}, 1.0), ({"hidden": [7], "ramps": None}, 2.0)]
    assert LEARNERS["mlp"].parse_settings(suggest_variant(parent, 1, trials).params, "").hidden


def test_bag_model_averages_seeds_of_booster_and_skips_deterministic_learner():
    assert bag_model(BOOSTER).options["seeds"] > 1
    assert bag_model(PortfolioModel("auto_knn", "knn", ["auto_smooth"], 1)) is None


def test_has_shorter_training_compares_rows_rates_and_epochs():
    booster, network = {"kind": "boost", "params": {"learning_rate": 0.07}}, {"kind": "mlp", "params": {"rounds": 16}}
    assert has_shorter_training(booster | {"params": {"learning_rate": 0.09}}, booster)
    assert has_shorter_training(booster | {"train_share": 0.5}, booster)
    assert has_shorter_training(network | {"params": {"rounds": 14}}, network)
    assert not has_shorter_training(booster, booster)
    assert not has_shorter_training(network, network)


def test_scale_up_model_lowers_rate_of_booster_and_widens_network():
    assert scale_up_model(BOOSTER).rate_factor < 1
    network = PortfolioModel("auto_mlp", "mlp", ["auto_smooth"], 1, params={"hidden": [32, 16]})
    assert scale_up_model(network).params["hidden"] == [64, 32]
    assert scale_up_model(PortfolioModel("auto_knn", "knn", ["auto_smooth"], 1)) is None
