"""A process that has imported the heavy libraries, and from which jobs on the CPU are forked.

Importing torch and transformers takes longer than most jobs of a small study. The code that shapes
results is imported by each job, so that it runs the code that its record names.
"""

import gc
import importlib
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from robustpool.process import run_main

ADDRESS_VARIABLE = "ROBUSTPOOL_WARM"
LIBRARIES = (
    "transformers.models.bert.modeling_bert",
    "transformers.models.auto.tokenization_auto",
    "torch._dynamo",
    "pandas",
    "pyarrow.dataset",
    "pyarrow.parquet",
    "sklearn.svm",
    "statsmodels.stats.proportion",
    "matplotlib.figure",
)
# Calls that fill a cache which most jobs need, with their arguments.
CALLS = {
    "robustpool.runtime.task:versions": (),
    "robustpool.runtime.fingerprint:parse_ahead": (),
    "transformers.conversion_mapping:get_checkpoint_conversion_mapping": ("bert",),
}
# Libraries read these once, on import, so only jobs that agree with them can be forked.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# pyarrow's jemalloc would start a thread on import.
NO_ALLOCATOR_THREAD = {"JE_ARROW_MALLOC_CONF": "background_thread:false"}
STREAMS = [0, 1, 2]


def start(module: str = __name__) -> subprocess.Popen[bytes]:
    """The process ends when its caller does, however that ends."""
    address = Path(tempfile.mkdtemp(prefix="robustpool-")) / "warm"
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(address))
        except OSError:
            address.parent.rmdir()
            raise
        listener.listen()
        os.environ[ADDRESS_VARIABLE] = str(address)
        return subprocess.Popen(
            [sys.executable, "-m", module, str(listener.fileno())],
            env=os.environ | ONE_THREAD | NO_ALLOCATOR_THREAD,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )


def run_forked(arguments: list[str]) -> int | None:
    """A script's exit status, or None if it was not started."""
    if ADDRESS_VARIABLE not in os.environ or not os.environ.items() >= ONE_THREAD.items():
        return None
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rwb") as stream:
        try:
            connection.connect(os.environ[ADDRESS_VARIABLE])
            socket.send_fds(connection, [b"."], STREAMS)
            connection.sendall(
                json.dumps([arguments, str(Path.cwd()), dict(os.environ)]).encode() + b"\n"
            )
            if not stream.readline():
                return None
        except OSError:
            return None
        if not (status := stream.readline()):
            sys.exit("Error: the job was killed, perhaps for lack of memory")
        return int(status)


def serve(listener: socket.socket) -> None:
    """Fork a job for each connection, until standard input closes. This starts no thread, since a
    forked child could inherit a lock that one holds."""
    # Ctrl-C is for the jobs, and the system reaps them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.disable()
    for library in LIBRARIES:
        importlib.import_module(library)
    for name, arguments in CALLS.items():
        resolve_name(name)(*arguments)
    gc.freeze()
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            status = run_main(partial(_run_job, connection))
            with suppress(OSError):
                connection.sendall(b"%d\n" % status)
            os._exit(status)
        connection.close()
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)
    os._exit(0)


def _run_job(connection: socket.socket) -> None:
    def exit_with_client() -> None:
        with suppress(OSError):
            connection.recv(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor, stream in zip(socket.recv_fds(connection, 1, 3)[1], STREAMS, strict=True):
        os.dup2(descriptor, stream)
    sys.argv[:], directory, environment = json.loads(connection.makefile("rb").readline())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=exit_with_client, daemon=True).start()
    connection.sendall(b"started\n")
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
