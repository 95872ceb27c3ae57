"""Consistency of the declared dependencies, the pinned versions and the imports."""

import re
import runpy
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers.project import REPOSITORY_ROOT


def test_conda_and_pip_have_same_pins():
    render_environment = runpy.run_path(str(REPOSITORY_ROOT / "envs/pin.py"))["conda_environment"]
    pins = (REPOSITORY_ROOT / "envs/requirements.txt").read_text()
    assert (REPOSITORY_ROOT / "envs/environment.yaml").read_text() == render_environment(pins)


def test_pins_satisfy_declared_requirements():
    lines = (REPOSITORY_ROOT / "envs/requirements.txt").read_text().splitlines()[1:]
    pins = dict(line.split("==") for line in lines) | {"pip": metadata.version("pip")}
    project_metadata = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project_metadata["dependencies"]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_every_dependency_is_imported():
    indirect_dependencies = {"pip", "protobuf", "sentencepiece", "snakemake-executor-plugin-slurm"}
    patterns = ("src/**/*.py", "workflow/**/*.py", "Snakefile", "workflow/rules/*.smk")
    source = "\n".join(
        path.read_text() for pattern in patterns for path in REPOSITORY_ROOT.glob(pattern)
    )
    distributions = metadata.packages_distributions()
    imported = {
        canonicalize_name(name)
        for module in re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE)
        for name in distributions.get(module, ())
    }
    project_metadata = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    required = {
        canonicalize_name(Requirement(line).name) for line in project_metadata["dependencies"]
    }
    assert required - imported <= indirect_dependencies
