from model_helpers import SCHEMES

from foldwise.models.run_record import RunRecord


def test_run_record_of_model_and_ensemble_has_exactly_the_declared_keys(project):
    project.write_competition(validation=SCHEMES["kfold"])
    project.write_model(
        "m", "lightgbm", calibrate="platt", params={"rounds": 5}, postprocess=[{"use": "clip", "max": 0.9}]
    )
    project.write_ensemble("e", "weights")
    model_keys, ensemble_keys = (project.read_run_record(name).keys() - {"format"} for name in ("m", "e"))
    assert model_keys & ensemble_keys == RunRecord.__required_keys__ | {"expected_gain"}
    assert model_keys ^ ensemble_keys == RunRecord.__optional_keys__ - {"expected_gain"}
