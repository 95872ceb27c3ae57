"""`python -m robustpool.runtime.launch SCRIPT ...` runs a script, forked if possible."""

import gc
import runpy
import sys

from robustpool.process import run_and_exit
from robustpool.runtime.fork_server import run_forked

if __name__ == "__main__":
    if (status := run_forked(sys.argv[1:])) is not None:
        sys.exit(status)
    # `task.command_line` enables it again after the script's imports.
    gc.disable()
    del sys.argv[0]
    run_and_exit(lambda: runpy.run_path(sys.argv[0], run_name="__main__"))
