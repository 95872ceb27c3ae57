"""Fixtures that several test directories share."""

import os

import pytest
from filelock import FileLock

# The test workers and their jobs share few cores, so each uses one thread.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
# Without cached bytecode, each of about a thousand jobs would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from helpers.project import REPOSITORY_ROOT, Project
from helpers.synthetic_data import save_encoder


@pytest.fixture(scope="session")
def get_encoder_directory(tmp_path_factory):
    """A function that returns the directory of a small random encoder, saved on first use."""
    root = tmp_path_factory.mktemp("encoders")

    def get_directory(architecture="bert"):
        if not (root / architecture).exists():
            save_encoder(architecture, root / architecture)
        return root / architecture

    return get_directory


@pytest.fixture(scope="session")
def corpora_directory():
    directory = REPOSITORY_ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"the real corpora are not in {directory}")
    return directory


@pytest.fixture(scope="session")
def run_project_once(tmp_path_factory):
    """A function that returns a project which all xdist workers share and must not modify.

    Its argument `create_and_run(root)` is called once per `name`. It returns the workflow's
    output, which becomes `project.output`.
    """
    shared_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared_directory = shared_directory.parent

    def run_once(name, create_and_run):
        project = Project(shared_directory / f"{name} project")
        log_path = shared_directory / f"{name}.log"
        with FileLock(shared_directory / f"{name}.lock"):
            if not project.root.exists():
                log_path.write_text(create_and_run(project.root))
        project.output = log_path.read_text()
        return project

    return run_once


@pytest.fixture(scope="session")
def completed_project(run_project_once, get_encoder_directory):
    """The study `STUDY_CONFIG` after a run in which the workflow started its own fork server."""

    def create_and_run(root):
        project = Project.create(root, get_encoder_directory())
        arguments = ["--cores", "8", "--resources", "gpu=1"]
        return project.run_snakemake(*arguments, share_fork_server=False)

    return run_project_once("completed", create_and_run)


@pytest.fixture
def project(completed_project, tmp_path):
    """A copy of `completed_project` that the test may modify."""
    return completed_project.copy_to(tmp_path / "a project")


@pytest.fixture(scope="session")
def attack_assets_directory(tmp_path_factory, get_encoder_directory):
    """A directory with a fine-tuned classifier, and the lexicons and models that attacks load."""
    from helpers.attacks import save_classifier, save_masked_lm, write_lexicons

    root = tmp_path_factory.mktemp("attack_assets")
    write_lexicons(root)
    save_classifier(get_encoder_directory(), root / "classifier")
    save_masked_lm(get_encoder_directory(), root / "masked_lm")
    (root / "similarity").symlink_to(get_encoder_directory())
    return root


@pytest.fixture
def install_fake_gpus(tmp_path, monkeypatch):
    """A function that puts a fake `nvidia-smi` on PATH and returns the new environment.

    The program lists `gpu_count` GPUs. CUDA_VISIBLE_DEVICES is `visible_devices`, or unset.
    """

    def install_gpus(gpu_count, visible_devices=None):
        lines = "".join(
            f"echo 'GPU {index}: Fake (UUID: GPU-{index})'\n" for index in range(gpu_count)
        )
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{lines}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible_devices is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
        return dict(os.environ)

    return install_gpus
