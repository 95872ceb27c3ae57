"""The package as pip installs it, used outside a checkout."""

import subprocess
import sys
import sysconfig
import venv

import pytest

from helpers.project import REPOSITORY_ROOT, Project, count_jobs

PIP_COMMAND = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE_OPTIONS = ["--no-deps", "--no-build-isolation", "--no-index"]


def install_package(source_directory, kind, venv_directory):
    """Install robustpool from a wheel or a git URL, and return the path of its executable.

    The new virtual environment imports all other libraries from the current one.
    """
    if kind == "wheel":
        subprocess.run(
            [
                *PIP_COMMAND,
                "wheel",
                *OFFLINE_OPTIONS,
                "--wheel-dir",
                source_directory / "dist",
                source_directory,
            ],
            check=True,
        )
        (requirement,) = source_directory.glob("dist/*.whl")
    else:
        git_command = [
            "git",
            "-C",
            source_directory,
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.org",
        ]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
            subprocess.run([*git_command, *arguments], check=True, capture_output=True)
        requirement = f"git+{source_directory.as_uri()}"
    venv.create(venv_directory, symlinks=True)
    (site_packages,) = venv_directory.glob("lib/python*/site-packages")
    (site_packages / "parent_environment.pth").write_text(sysconfig.get_path("purelib"))
    venv_pip_command = [venv_directory / "bin/python", *PIP_COMMAND[1:]]
    subprocess.run(
        [*venv_pip_command, "install", "--ignore-installed", *OFFLINE_OPTIONS, requirement],
        check=True,
    )
    return venv_directory / "bin/robustpool"


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_init_and_run_work_outside_checkout(
    completed_project, get_encoder_directory, tmp_path, kind
):
    source_directory = Project.create(tmp_path / "source", get_encoder_directory()).root
    (source_directory / "config/config.yaml").write_bytes(
        (REPOSITORY_ROOT / "config/config.yaml").read_bytes()
    )
    executable = install_package(source_directory, kind, tmp_path / "an environment")
    user_project = Project(tmp_path / "my work")
    user_project.root.mkdir()
    del user_project.environment["PYTHONPATH"]

    assert "robustpool init" in user_project.run_command(executable, "run", expect_success=False)
    user_project.run_command(executable, "init")
    assert "# The quick start" in (user_project.root / "config/config.yaml").read_text()
    assert count_jobs(user_project.run_command(executable, "run", "--dry-run"))["train"] == 24

    user_project.add_study(get_encoder_directory())
    assert "Kept your config/config.yaml" in user_project.run_command(executable, "init")
    assert count_jobs(
        user_project.run_command(
            executable, "run", "-c1", "--", "my results/small/data/examples.parquet"
        )
    )
    # The installed workflow equals the checkout's, so the checkout's results are up to date.
    subprocess.run(
        ["cp", "-r", completed_project.results_directory, user_project.results_directory.parent],
        check=True,
    )
    (user_project.results_directory / "report.html").unlink()
    output = user_project.run_command(executable, "run", "--resources", "gpu=1", "--printshellcmds")
    assert count_jobs(output) == {"html_report": 1}
    assert "an environment/lib" in output
    assert "Report: my results/small/report.html" in output
