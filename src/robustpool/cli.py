"""The `robustpool` command line: `init`, `run`, `resume` and `predict`."""

# These modules import pandas and torch, which `run` and `resume` do not need.
__lazy_modules__ = ["robustpool.export.predict_file", "robustpool.scaffold.initial_config"]

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from robustpool.errors import UserError
from robustpool.export.predict_file import predict_file
from robustpool.process import freeze_imported_objects, run_and_exit
from robustpool.runtime.layout import HOME
from robustpool.runtime.liveness import RESUME_VARIABLE
from robustpool.scaffold.initial_config import derive_study_name, generate_initial_config
from robustpool.settings.config import describe_error
from robustpool.settings.user_data import FileFormat

app = typer.Typer(
    help="Which pooling or defence really makes a text classifier harder to fool?",
    no_args_is_help=True,
    add_completion=False,
)

DEFAULT_CONFIG_PATH = Path("config/config.yaml")
SLURM_PROFILE_PATH = Path("profiles/slurm/config.yaml")
SNAKEMAKE_COMMAND = [sys.executable, "-m", "snakemake", "--snakefile", str(HOME / "Snakefile")]
PASS_THROUGH_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


Encoding = Annotated[str | None, typer.Option(help="The file's encoding, if it is misread.")]
Separator = Annotated[str | None, typer.Option(help="The character between cells, or tab.")]
Quoting = Annotated[bool | None, typer.Option(help="Whether quotes may enclose line breaks.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]


@app.command()
def init(
    data: Annotated[
        list[str] | None, typer.Argument(help="Your labelled file, folder or mboxes.")
    ] = None,
    encoding: Encoding = None,
    separator: Separator = None,
    quoting: Quoting = None,
    sheet: Sheet = None,
) -> None:
    """Write a commented config and a SLURM profile here. Existing files are left alone."""
    config_path, generated_configs = DEFAULT_CONFIG_PATH, {}
    if data:
        with _exit_on_user_error():
            text, data_summary = generate_initial_config(
                data, _build_file_format(encoding, separator, quoting, sheet)
            )
        typer.echo(f"Found {data_summary}")
        name = derive_study_name(data[0])
        alternative_paths = (
            config_path.with_stem(f"{name}_{number}" if number > 1 else name) for number in count(1)
        )
        config_path = next(
            path for path in chain([config_path], alternative_paths) if not path.exists()
        )
        generated_configs[config_path] = text
    for path in (config_path, SLURM_PROFILE_PATH):
        if path.exists():
            typer.echo(f"Kept your {path}")
        else:
            text = generated_configs.get(path) or (HOME / path).read_text(encoding="utf-8")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            typer.echo(f"Wrote {path}")
    config_option = "" if config_path == DEFAULT_CONFIG_PATH else f" --configfile {config_path}"
    typer.echo(f"Next: robustpool run{config_option}")


@app.command()
def predict(
    folder: Annotated[str, typer.Argument(help="An exported model.")],
    file: Annotated[str, typer.Argument(help="A table, mail, a folder, or one text per line.")],
    text: Annotated[
        list[str] | None, typer.Option(help="The text's column or position; repeat to join.")
    ] = None,
    pair: Annotated[
        list[str] | None, typer.Option(help="The same for a pair's second text.")
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(help="A column to copy to the output.")] = None,
    prompt: Annotated[str | None, typer.Option(help="For scores: the prompt's column.")] = None,
    lines: Annotated[
        bool | None, typer.Option(help="Whether each line of a text file is a message.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    seed: Annotated[
        int | None, typer.Option(help="For random inference, in place of the export's secret one.")
    ] = None,
    long_text: Annotated[
        str | None, typer.Option(help="windows or truncate, in place of the export's setting.")
    ] = None,
    encoding: Encoding = None,
    separator: Separator = None,
    quoting: Quoting = None,
    sheet: Sheet = None,
) -> None:
    """Classify a file's messages with an exported model, as CSV on standard output."""
    gc.disable()
    # Trigger the lazy import now, so that its objects are frozen too.
    loaded_predict_file = predict_file
    freeze_imported_objects()

    def parse_columns(names: list[str] | None) -> list[int | str]:
        return [int(name) if name.isdecimal() else name for name in names or ()]

    @_exit_on_user_error()
    def main() -> None:
        with open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False) as output:
            loaded_predict_file(
                folder,
                file,
                output,
                text=parse_columns(text),
                pair=parse_columns(pair),
                keep=parse_columns(keep),
                prompt=parse_columns([prompt] if prompt else None),
                lines=lines,
                file_format=_build_file_format(encoding, separator, quoting, sheet),
                device=device,
                seed=seed,
                long_text=long_text,
            )

    run_and_exit(main)


@app.command(context_settings=PASS_THROUGH_SETTINGS)
def run() -> None:
    """Run the workflow, on all cores unless told otherwise. Options and targets go to Snakemake."""
    # Read from argv, because the parser would drop the "--" that Snakemake needs before targets.
    arguments = sys.argv[2:]
    if not (
        DEFAULT_CONFIG_PATH.exists() or _has_option(arguments, "--configfile", "--directory", "-d")
    ):
        sys.exit(f"Error: there is no {DEFAULT_CONFIG_PATH} here; `robustpool init` writes one")
    has_core_limit = _has_option(arguments, "--cores", "-c", "--jobs", "-j", "--profile")
    core_arguments = [] if has_core_limit else ["--cores=all"]
    os.execv(sys.executable, [*SNAKEMAKE_COMMAND, *core_arguments, *arguments])


@app.command(context_settings=PASS_THROUGH_SETTINGS)
def resume() -> None:
    """Like run, after Snakemake itself was killed: first removes the lock that it left."""
    command, environment = (
        [*SNAKEMAKE_COMMAND, "--unlock", *sys.argv[2:]],
        os.environ | {RESUME_VARIABLE: "1"},
    )
    if exit_status := subprocess.run(command, env=environment, check=False).returncode:
        sys.exit(exit_status)
    run()


def _has_option(arguments: list[str], *options: str) -> bool:
    return any(argument.startswith(options) for argument in arguments)


def _build_file_format(
    encoding: str | None, separator: str | None, quoting: bool | None, sheet: str | None
) -> FileFormat:
    return FileFormat(encoding=encoding, separator=separator, quoting=quoting, sheet=sheet)


@contextmanager
def _exit_on_user_error() -> Iterator[None]:
    """Exit with a one-line message, without a traceback, on invalid user input."""
    try:
        yield
    except ValidationError as error:
        sys.exit(f"Error: {describe_error(error.errors()[0])}")
    except UserError as error:
        sys.exit(f"Error: {error}")
