"""Run `encode` up to its validation, and write the seconds for which it held the GIL to gil.txt.

It needs py-spy, and the right to trace a process. Imports are left out.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latentry.api import run
from latentry.cli import main
from latentry.pipeline.plan import Plan
from latentry.pipeline.runner import run_stages
from latentry.support import helpers

RATE = 200  # samples a second


def until_validation(plan: Plan) -> Iterator[Any]:
    next(stage for stage, _ in run_stages(plan) if stage[-1] == "latent_tfrecords")
    spy.send_signal(signal.SIGINT)
    spy.wait()
    stacks = [line.rpartition(" ") for line in Path("stacks.txt").read_text().splitlines()]
    samples = sum(int(count) for stack, _, count in stacks if "_find_and_load" not in stack)
    Path("gil.txt").write_text(str(samples / RATE))
    sys.exit()


# A thread that waits for a core while it has the GIL would count too, so the helpers give way.
helpers._START = f"import os; os.nice(19); {helpers._START}"
spy = subprocess.Popen(
    f"py-spy record --gil -f raw -o stacks.txt -r {RATE} -p {os.getpid()}".split()
)
run.run_stages = until_validation
main()
