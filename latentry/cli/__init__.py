"""The `latentry` command. Commands import what they need when they run, so that help is quick."""

import io
import os
import sys

import typer

from latentry.cli import browse, build, convert, encode, lineage, maintain
from latentry.cli.terminal import complain
from latentry.errors import FULL_DISK, LatentryError, SpecError, is_full_disk
from latentry.support.progress import messages_to, show

app = typer.Typer(
    help="Encode images once, reuse the latents anywhere, and know which checkpoint made them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (
    (build.demo, encode.encode, build.run, build.ui),
    (browse.ls, lineage.show, lineage.diff, browse.report),
    (maintain.verify, maintain.pull, maintain.retract, maintain.rm, maintain.gc),
    (convert.convert, convert.inspect),
):
    for command in commands:
        app.command()(command)


def main() -> None:
    """Exits 0 on success, 1 on a failed run or check, and 2 on a wrong call or spec."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not crash a terminal that lacks it
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with messages_to(show):
            app(prog_name="latentry")
    except (LatentryError, OSError) as error:
        complain(FULL_DISK if is_full_disk(error) else str(error))
        sys.exit(2 if isinstance(error, SpecError) else 1)
