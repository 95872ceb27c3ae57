"""One fork server for the workflows of all tests, since starting one takes seconds.

Each forked job unloads the server's `robustpool` modules and imports its project's copy instead.
"""

import os
import runpy
import socket
import sys
from functools import cache
from pathlib import Path
from unittest.mock import patch

from robustpool.runtime import fork_server

INITIAL_ENVIRONMENT = dict(os.environ)
IMPORT_TIME_VARIABLE_PREFIXES = ("HF_", "CUDA_", "PATH", "PYTHONHASHSEED")


def add_fork_server_address(environment):
    """Return `environment` with the shared server's address.

    The address is omitted outside Linux, and if `environment` changes a variable that libraries
    read at import time.
    """
    changed_names = {name for name, _ in environment.items() - INITIAL_ENVIRONMENT.items()}
    can_share = sys.platform == "linux" and not any(
        name.startswith(IMPORT_TIME_VARIABLE_PREFIXES) for name in changed_names
    )
    return (
        environment | {fork_server.ADDRESS_VARIABLE: _start_server()[0]}
        if can_share
        else environment
    )


@cache
def _start_server():
    """Return the address and the process, which the cache keeps from being garbage-collected."""
    # The server is `python -m helpers.fork_server`, so `tests/` must be on its path.
    environment = INITIAL_ENVIRONMENT | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with patch.dict(os.environ, environment, clear=True):
        process = fork_server.start(__name__)
        return os.environ[fork_server.ADDRESS_VARIABLE], process


def _run_with_project_package(script, run_name, run_path=runpy.run_path):
    for name in [name for name in sys.modules if name.partition(".")[0] == "robustpool"]:
        del sys.modules[name]
    sys.path.insert(0, os.environ["PYTHONPATH"])
    run_path(script, run_name=run_name)


if __name__ == "__main__":
    runpy.run_path = _run_with_project_package
    fork_server.serve(socket.socket(fileno=int(sys.argv[1])))
