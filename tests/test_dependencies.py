"""The bounds in pyproject.toml are the versions that `make test-lowest` tests, and fit Colab's image."""

import tomllib

from helpers import REPOSITORY
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]
TESTED_EXTRAS = ["cluster", "kaggle", "serve", "xgboost-cpu"]


def parse_versions(lines):
    """Return the one version that each of the requirement `lines` names, by distribution."""
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    return {
        canonicalize_name(requirement.name): Version(specifier.version)
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate({"sys_platform": "linux"})
        for specifier in requirement.specifier
    }


def read_pins(path):
    return parse_versions((REPOSITORY / path).read_text("utf-8").splitlines())


def get_lower_bounds(extras):
    extra_lines = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return parse_versions(PROJECT["dependencies"] + extra_lines)


def test_lowest_constraints_pin_every_lower_bound():
    bounds, pins = get_lower_bounds(TESTED_EXTRAS), read_pins("constraints-lowest.txt")
    assert len(bounds) > len(PROJECT["dependencies"])
    assert {name: pins.get(name) for name in bounds} == bounds


def test_no_lower_bound_exceeds_colab_version():
    bounds, pins = get_lower_bounds(PROJECT["optional-dependencies"]), read_pins("benchmarks/colab_constraints.txt")
    assert {"polars", "torch", "xgboost"} <= bounds.keys() & pins.keys()
    assert {name: bound for name, bound in bounds.items() if bound > pins.get(name, bound)} == {}


def test_only_xgboost_cpu_extra_can_overwrite_gpu_build():
    extras = PROJECT["optional-dependencies"]
    assert [extra for extra in extras if "xgboost-cpu" in get_lower_bounds([extra])] == ["xgboost-cpu"]
