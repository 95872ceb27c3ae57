"""Start-up and exit helpers that cut garbage collection time in processes that import torch."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


def freeze_imported_objects() -> None:
    """Exclude all existing objects from garbage collection, and enable the collector.

    Call this after the imports, with the collector disabled during them. Imported objects live as
    long as the process, and scanning them takes a quarter of its start-up and exit time.
    """
    gc.freeze()
    gc.enable()


def run_main(main: Callable[[], object]) -> int:
    """Call `main`, print its error as the interpreter would, and return the exit status."""
    try:
        main()
    except SystemExit as error:
        if isinstance(error.code, str):
            print(error.code, file=sys.stderr)
        return int(bool(error.code))
    except BrokenPipeError:
        return 1
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
    return 0


def run_and_exit(main: Callable[[], object]) -> NoReturn:
    """Call `main` and exit with its status.

    Interpreter finalisation is skipped, because Triton reports frozen objects as leaks during it.
    """
    os._exit(run_main(main))
