"""Runs a command, and fails at the Nth time that it touches the store or the images.

    python faulty_run.py kill|full N [COMMAND ...]

With N = 0 it runs to the end, and prints how many such moments there were. If FAULTY_PATHS is set,
only the paths that match that regular expression count.
"""

import errno
import os
import re
import signal
import sys

from latentry.cli import main
from latentry.pipeline.latent_tfrecords import tasks
from latentry.store.fs.remote import Remote

fault, target = sys.argv[1], int(sys.argv[2])
seen = 0


def count():
    global seen
    seen += 1
    if fault == "kill" and seen == target:
        os.kill(os.getpid(), signal.SIGKILL)


def request(file, call, *arguments, send=Remote._request, **options):
    if call.__name__.lstrip("_") not in ("info", "ls", "find", "cat_file", "open"):
        count()
    return send(file, call, *arguments, **options)


def watch(event, arguments):
    if event not in ("open", "os.rename", "os.link", "os.remove", "os.rmdir"):
        return
    path = str(arguments[0])
    if not path.startswith(os.getcwd()) or (fault == "full" and "w" not in str(arguments[1])):
        return
    if re.search(os.environ.get("FAULTY_PATHS", ""), path):
        count()
    if fault == "full" and event == "open" and 0 < target <= seen:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


tasks.COMMIT_EVERY_SECONDS = 0  # so that encoding has moments of its own
sys.addaudithook(watch)
Remote._request = request
sys.argv = ["latentry", *(sys.argv[3:] or ["run", "--json"])]
try:
    main()
finally:
    print(seen, file=sys.stderr)
