from threadpoolctl import threadpool_info, threadpool_limits

from foldwise.features.step_runner import StepRunner


def test_recipe_with_several_bases_joins_columns_and_prefers_modified_ones(project, frame):
    project.write_competition(frame)
    project.write_recipe("grouped", {"use": "rare", "below": 50})
    project.write_recipe("counted", {"use": "count", "columns": "shop"})
    project.write_recipe("both", base=["grouped", "counted"])
    dataset = project.dataset("both")
    assert "(rare)" in set(dataset["shop"])
    assert "(rare)" not in set(project.dataset("counted")["shop"])
    assert dataset["shop_count"].equals(project.dataset("counted")["shop_count"])


def test_row_filter_drops_training_rows_but_not_scored_rows(project):
    project.write_competition().write_recipe("filtered", {"use": "drop_outliers", "z": 1.0})
    project.write_model("m", "logistic", features="filtered")
    assert 0 < len(project.dataset("filtered")) < 0.6 * len(project.dataset())
    assert len(project.oof("m").dropna()) == 300


def test_supervised_step_gets_one_splits_share_of_blas_threads(project, monkeypatch):
    thread_counts, write_outputs = set(), StepRunner.write_outputs

    def record_thread_counts(*arguments):
        thread_counts.update(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")
        return write_outputs(*arguments)

    monkeypatch.setattr(StepRunner, "write_outputs", record_thread_counts)
    monkeypatch.setattr("foldwise.features.dataset.get_cpu_count", lambda: 2)
    project.write_competition().write_recipe("encoded", {"use": "target_encode"})
    with threadpool_limits(2, "blas"):
        project.dataset("encoded")
    assert thread_counts == {1}
