"""moto's S3 on 127.0.0.1, with faults that the bucket's name turns on.

flaky...     one request in ten fails, half of those after it has taken effect
careless...  conditional puts are not conditional
racing...    the first two conditional puts of each object meet a conflict
unlisted...  listing is forbidden

In any bucket, reading an object with "forbidden" in its name is forbidden.
"""

import io
import logging
import random
import sys
import threading
from collections import Counter

from moto.server import create_backend_app
from werkzeug.serving import run_simple

moto = create_backend_app("s3")
one_at_a_time = threading.Lock()  # moto checks a condition and writes in two steps
chance = random.Random(0)
puts = Counter()


def error(request, code, message):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    return [] if request["REQUEST_METHOD"] == "HEAD" else [body]


def application(request, respond):
    path = request["PATH_INFO"]
    if path.startswith("/careless"):
        request.pop("HTTP_IF_NONE_MATCH", None)
    if path.startswith("/racing") and "HTTP_IF_NONE_MATCH" in request:
        puts[path] += 1
        if puts[path] <= 2:
            respond("409 Conflict", [("Content-Type", "application/xml"), ("Connection", "close")])
            return error(request, "ConditionalRequestConflict", "Another put is under way.")
    is_listing = path.rstrip("/").count("/") == 1 and path.startswith("/unlisted")
    if request["REQUEST_METHOD"] in ("GET", "HEAD") and (is_listing or "forbidden" in path):
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return error(request, "AccessDenied", "Access Denied")
    draw = chance.random() if path.startswith("/flaky") else 1
    with one_at_a_time:
        if draw >= 0.1:
            # Servers other than Amazon's do not say which condition failed.
            return [
                each.replace(b"If-None-Match", b"Not-Specified") for each in moto(request, respond)
            ]
        if draw < 0.05:
            list(moto(request, lambda *_: io.BytesIO().write))
    respond("503 Slow Down", [("Content-Type", "application/xml"), ("Connection", "close")])
    return error(request, "SlowDown", "Reduce your request rate.")


logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple("127.0.0.1", int(sys.argv[1]), application, threaded=True)
