"""Times one side of one benchmark, in a process of its own. It needs only the standard library.

    python -m benchmarks.side MODULE:FUNCTION FOLDER SMALL LARGE

A side is a function that sets up and returns `work`. `work(count)` handles that many items, and
returns a function that gives some of its output as numbers, to compare with the other sides'.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Work = Callable[[int], Callable[[], Any]]


def _peak_megabytes() -> float:
    """`getrusage` would count the parent's peak too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def main(name: str, folder: Path, small: int, large: int) -> None:
    module, function = name.split(":")
    marks = [time.perf_counter()]
    work = getattr(importlib.import_module(f"benchmarks.{module}"), function)(folder)
    for count in (small, small, large):
        output = work(count)
        marks.append(time.perf_counter())
    result = {
        "start_up": marks[1] - marks[0],
        # The difference of two sizes leaves out what each call costs however little it does.
        "rate": (large - small) / (marks[3] - 2 * marks[2] + marks[1]),
        "whole": large / (marks[3] - marks[2]),
        "megabytes": _peak_megabytes(),
        "output": [float(value) for value in output()],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
