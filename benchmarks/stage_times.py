"""Run the command line, and write the seconds that each stage took to stages.json."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latentry.api import run
from latentry.cli import main
from latentry.pipeline.plan import Plan
from latentry.pipeline.runner import run_stages


def timed_stages(plan: Plan) -> Iterator[Any]:
    seconds, started = {}, time.perf_counter()
    for stage, manifest in run_stages(plan):
        seconds[stage[-1]] = time.perf_counter() - started
        started = time.perf_counter()
        yield stage, manifest
    Path("stages.json").write_text(json.dumps(seconds))


run.run_stages = timed_stages
main()
