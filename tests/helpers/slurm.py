"""Run a command while a private single-node SLURM cluster with two fake GPUs is up.

Requires root, and new mount and network namespaces with only a loopback interface:

    unshare --net --mount python tests/helpers/slurm.py COMMAND...
"""

import os
import socket
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

REQUIRED_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare")


def write_slurm_config(directory):
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "private",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={directory}/munge.socket",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": directory,
        "SlurmdSpoolDir": directory,
        "SlurmctldPidFile": directory / "controller.pid",
        "SlurmdPidFile": directory / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "SchedulerParameters": "batch_sched_delay=0",
        "SlurmdParameters": "config_overrides",
        "MinJobAge": 3600,
        "GresTypes": "gpu",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:2",
        "PartitionName": "all Nodes=ALL Default=YES State=UP",
    }
    (directory / "slurm.conf").write_text(
        "".join(f"{key}={value}\n" for key, value in settings.items())
    )
    (directory / "gres.conf").write_text(f"Name=gpu File={directory}/gpu[0-1]\n")
    for index in range(2):
        os.mknod(directory / f"gpu{index}", stat.S_IFCHR | 0o666, Path(os.devnull).stat().st_rdev)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the private SLURM cluster did not start within 60 seconds")
        time.sleep(0.2)


def main(command):
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        sys.exit("run this under `unshare --net --mount`")
    with tempfile.TemporaryDirectory() as temporary_path, ExitStack() as daemons:

        def start_daemon(*daemon_command):
            log = daemons.enter_context((directory / f"{daemon_command[0]}.log").open("w"))
            process = daemons.enter_context(
                subprocess.Popen(daemon_command, stdout=log, stderr=log)
            )
            daemons.callback(process.terminate)

        directory = Path(temporary_path)
        directory.chmod(0o755)
        write_slurm_config(directory)
        for setup_command in (
            ["ip", "link", "set", "lo", "up"],
            # getaddrinfo returns no result while 127.0.0.1 is the only address.
            ["ip", "address", "add", "127.0.0.2/8", "dev", "lo"],
            ["mount", "--bind", directory, "/etc/slurm"],
            ["mungekey", "--create", "--keyfile", directory / "munge.key-file"],
        ):
            subprocess.run(setup_command, check=True)
        file_options = ("key-file", "socket", "pid-file", "seed-file")
        start_daemon(
            "munged",
            "--foreground",
            "--force",
            *(f"--{option}={directory}/munge.{option}" for option in file_options),
        )
        wait_until((directory / "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: subprocess.getoutput("sinfo --noheader --format %t") == "idle")
        return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
