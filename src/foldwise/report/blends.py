"""The Blend section: the best ensemble's weights, the correlation of its members' errors, and its lineage."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.config import Settings
from foldwise.models.runs import Run
from foldwise.report.elements import COLORS, Chart, Finding, ReportElement, format_label
from foldwise.report.plots import SEQUENTIAL_COLOR_SCALE, add_heatmap, compute_correlations, plot_ranked_bars
from foldwise.storage.columns import sample_evenly, to_numpy_index

_MAX_MEMBERS = 12
_MIN_LINEAGE_WEIGHT = 0.02
_RECIPE_COLOR, _MODEL_COLOR, _ENSEMBLE_COLOR, _SUBMISSION_COLOR = COLORS[:4]

# A node of the lineage diagram: its name and color. The color tells a recipe from a model of the same name.
_Node = tuple[str, str]


def build_blend_section(competition: Competition, runs: dict[str, Run]) -> Iterator[ReportElement]:
    """Yield charts of the best ensemble of `competition`. `runs` is sorted best first."""
    ensembles = {name: run for name, run in runs.items() if "members" in run.record}
    if not ensembles:
        return
    name, run = next(iter(ensembles.items()))
    if weights := {member: weight for member, weight in run.member_weights.items() if abs(weight) > 1e-3}:
        caption = f"{len(weights)} of {len(run.member_weights)} members have a nonzero weight."
        yield plot_ranked_bars(f"Weights in {name}", weights, "weight", caption)
    if len(members := _load_top_members(competition, run)) > 1:
        yield _plot_error_correlations(competition, members)
    if hill_climbs := [key for key in ensembles if "picks" in runs[key].record.get("weighting", [{}])[0]]:
        yield _plot_hill_climb(hill_climbs[0], runs[hill_climbs[0]])
    yield _plot_lineage(competition, name, run)
    best_name, best_run = next(iter(runs.items()))
    if run.compute_score_difference(best_run).is_clear:
        problem = f"The model {best_name} is significantly better than the best ensemble, {name}."
        yield Finding(4, f"{problem} Submit the model, or blend with more `shrinkage`.")


def _load_top_members(competition: Competition, ensemble_run: Run) -> dict[str, Run]:
    """Return the stored members with the largest absolute weights, breaking ties by score."""
    member_keys, weights = ensemble_run.record["members"], ensemble_run.member_weights
    runs = {name: run for name, key in member_keys.items() if (run := Run.find_by_key(competition.store, key))}
    errors = {name: competition.metric.convert_to_error(run.score) for name, run in runs.items()}
    names = sorted(runs, key=lambda name: (-abs(weights.get(name, 0)), errors[name]))
    return {name: runs[name] for name in names[:_MAX_MEMBERS]}


def _plot_error_correlations(competition: Competition, members: dict[str, Run]) -> Chart:
    metric, target = competition.metric, competition.target
    labels = target.values[to_numpy_index(competition.folds.get_oof_rows(0))]
    subset = to_numpy_index(sample_evenly(len(labels), 50_000))
    y_true = encode_one_hot(labels[subset], len(target.output_names))
    # A ranking score or a risk has no error, since it is not on the target's scale.
    has_errors = target.problem_type.name not in ("ranking", "survival")
    y_true = metric.to_additive_scale(y_true) if has_errors else np.zeros_like(y_true)
    predictions = (metric.to_additive_scale(run.read_oof(competition).values[0][subset]) for run in members.values())
    matrix = compute_correlations(np.column_stack([(y_pred - y_true).ravel() for y_pred in predictions]))
    title = f"Correlation of the members' {'errors' if has_errors else 'predictions'}"
    chart = Chart(title, caption="Good members with low correlation blend best.")
    add_heatmap(chart, matrix, list(members), colorscale=SEQUENTIAL_COLOR_SCALE, zmin=np.nanmin(matrix), zmax=1)
    return chart


def _plot_hill_climb(name: str, run: Run) -> Chart:
    weighting, members = run.record["weighting"][0], list(run.record["members"])
    labels = [format_label(members[index], 60) for index in weighting["picks"]]
    caption = "Measured on the rows that the weights are fitted to, so more optimistic than the ensemble's score."
    # AUC is stored negated, so that lower is always better.
    y_title = "AUC" if weighting["losses"][0] < 0 else "loss"
    chart = Chart(f"The hill climb of {name}", "members added", y_title, caption)
    chart.add_scatter("", np.arange(len(labels)) + 1, np.abs(weighting["losses"]), "lines+markers", hovertext=labels)
    return chart


def _plot_lineage(competition: Competition, ensemble_name: str, ensemble_run: Run) -> Chart:
    flows: dict[tuple[_Node, _Node], float] = defaultdict(float)

    def add_recipe_flows(recipe: Settings, consumer: _Node, weight: float) -> None:
        # A model's list of recipes is recorded as one recipe named "a + b", which gets no node.
        node = consumer if " + " in recipe["name"] else (recipe["name"], _RECIPE_COLOR)
        if node != consumer:
            flows[node, consumer] += weight
        for base in recipe["base"]:
            add_recipe_flows(base, node, weight / len(recipe["base"]))

    def add_run_flows(name: str, run: Run, consumer: _Node, weight: float) -> None:
        node = (name, _ENSEMBLE_COLOR if "members" in run.record else _MODEL_COLOR)
        flows[node, consumer] += weight
        if "recipe" in run.record:
            add_recipe_flows(run.record["recipe"], node, weight)
            return
        members, signed_weights = _load_top_members(competition, run), run.member_weights
        weights = {member: abs(signed_weights.get(member, 1)) for member in members}
        weights = {member: value for member, value in weights.items() if value >= _MIN_LINEAGE_WEIGHT}
        for member, value in weights.items():
            add_run_flows(member, members[member], node, weight * value / sum(weights.values()))

    output_name = f"{ensemble_name}.csv" if competition.has_test else "score"
    add_run_flows(ensemble_name, ensemble_run, (output_name, _SUBMISSION_COLOR), 1.0)
    nodes = list(dict.fromkeys(node for edge in flows for node in edge))
    sources = [nodes.index(source) for source, _ in flows]
    targets = [nodes.index(target) for _, target in flows]
    links = {"source": sources, "target": targets, "value": list(flows.values()), "color": "#e6e9ec"}
    node_style: Settings = {"thickness": 10, "pad": 12, "line": {"width": 0}}
    node_style |= {"label": [format_label(name) for name, _ in nodes], "color": [color for _, color in nodes]}
    caption = "Recipes are blue, models orange and ensembles green. The width of a link is its weight."
    chart = Chart("From recipe to submission", caption=caption)
    chart.add_trace("sankey", node=node_style, link=links, valueformat=".0%")
    chart.update_layout(height=360)
    chart.is_wide = True
    return chart
