"""Jobs forked from the fork server behave like jobs in a new interpreter."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

from robustpool.runtime import fork_server

LAUNCH_COMMAND = [sys.executable, "-m", "robustpool.runtime.launch"]
JOB_SCRIPT = """
import os, sys, time
print("torch" in sys.modules, os.getcwd(), os.environ["MARK"], sys.argv[1], os.getpid(), flush=True)
exec(sys.argv[1])
"""


def test_forked_job_has_client_directory_environment_exit_status_and_lifetime(
    tmp_path, monkeypatch
):
    monkeypatch.setenv(fork_server.ADDRESS_VARIABLE, "")
    (tmp_path / "job.py").write_text(JOB_SCRIPT)

    def start_job(code, **variables):
        environment = os.environ | fork_server.ONE_THREAD | {"MARK": "mine"} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [*LAUNCH_COMMAND, "job.py", code], cwd=tmp_path, env=environment, **pipes
        )

    def run_job(code, **variables):
        job = start_job(code, **variables)
        return job.communicate()[0], job.returncode

    with fork_server.start() as server:
        for code, expected_status, stderr_pattern in [
            ("pass", 0, ""),
            ("sys.exit()", 0, ""),
            ("sys.exit('Error: why')", 1, "Error: why\n"),
            ("1/0", 1, "Traceback.*division by zero\n"),
            ("os.kill(os.getpid(), 9)", 1, "Error: .*lack of memory\n"),
        ]:
            output, status = run_job(code)
            first_line, _, stderr = output.partition("\n")
            assert first_line.startswith(f"True {tmp_path} mine {code}")
            assert re.fullmatch(stderr_pattern, stderr, re.DOTALL), stderr
            assert status == expected_status
        assert psutil.Process(server.pid).num_threads() == 1
        assert run_job("pass", OMP_NUM_THREADS="2")[0].startswith("False")

        with start_job("time.sleep(600)") as client:
            forked_process = psutil.Process(int(client.stdout.readline().split()[-1]))
            client.kill()
        assert not psutil.wait_procs([forked_process], timeout=60)[1]
    assert not Path(os.environ[fork_server.ADDRESS_VARIABLE]).parent.exists()
    assert run_job("pass")[0].startswith("False")


def test_forked_job_runs_and_hashes_current_source(project):
    job_script = "\n".join(
        [
            "from robustpool import seeding",
            "from robustpool.runtime.fingerprint import Path, fingerprint",
            "print(hasattr(seeding, 'ADDED'), fingerprint(Path('job.py')))",
        ]
    )
    (project.root / "job.py").write_text(job_script)
    driver_script = f"""
import os, subprocess
from robustpool.runtime import fork_server
os.environ |= fork_server.ONE_THREAD
with fork_server.start():
    subprocess.run({[*LAUNCH_COMMAND, "job.py"]})
    print("ADDED = 1", file=open("src/robustpool/seeding.py", "a"), flush=True)
    subprocess.run({[*LAUNCH_COMMAND, "job.py"]})
subprocess.run({[*LAUNCH_COMMAND, "job.py"]})
"""
    before_edit, after_edit, without_server = map(
        str.split, project.run_command(sys.executable, "-c", driver_script).splitlines()
    )
    assert (before_edit[0], after_edit[0]) == ("False", "True")
    assert before_edit[1] != after_edit[1] == without_server[1]
