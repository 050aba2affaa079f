"""The `latentry` command. Commands import heavy modules only when run, to keep --help fast."""

import atexit
import gc
import io
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from latentry.cli import (
    browse,
    build,
    compare,
    convert,
    encode,
    export,
    flagged,
    lineage,
    maintain,
    review,
    scan,
    search,
    start,
)
from latentry.cli.spec_flags import SourceCommand, SpecCommand
from latentry.cli.terminal import print_error
from latentry.errors import LatentryError
from latentry.support.imports import needing_full_install
from latentry.support.progress import messages_to, show

_WITH_SPEC_FLAGS = {
    scan.scan: SourceCommand,
    maintain.verify: SourceCommand,
    encode.encode: SpecCommand,
    encode.update: SpecCommand,
}

app = typer.Typer(
    help="Encode images once, reuse the latents anywhere, and know which checkpoint made them.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(build.demo, scan.scan, encode.encode, encode.update, start.init, build.run, start.ui),
    *(browse.ls, lineage.show, lineage.diff, browse.report, review.review, flagged.flagged),
    *(maintain.verify, maintain.pull, maintain.retract, maintain.rm, maintain.gc),
    *(compare.compare, search.search, export.export, convert.convert, convert.inspect),
):
    app.command(cls=_WITH_SPEC_FLAGS.get(command))(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"latentry {metadata.version('latentry')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would print a page about leaks
        gc.freeze()


def main() -> None:
    """Run the CLI. Exit 0 on success, 1 on a failed run or check, 2 on a usage or spec error."""
    # The collector would search the libraries' objects many times: as they load, and on exit.
    gc.set_threshold(10_000)
    atexit.register(_skip_last_collection)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Arrow's allocator would reserve 1 GiB at once, all of which counts against a `ulimit`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "128MiB")
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape what the terminal cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with messages_to(show), needing_full_install("This command"):
            app(prog_name="latentry")
    except (LatentryError, OSError) as error:
        sys.exit(print_error(error))
