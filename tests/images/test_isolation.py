"""Files are decoded in helper processes, which may crash, and never outlive a call."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from latentry.support import helpers
from latentry.support.threads import thread_map
from support import background, numpy_project, photo_folder, put, python, wait_for

# In every Python process, the PNG decoder then dies on an image of 13 pixels a side.
CRASHING = """
import ctypes
from PIL import PngImagePlugin
prepare = PngImagePlugin.PngImageFile.load_prepare
PngImagePlugin.PngImageFile.load_prepare = lambda image: (
    ctypes.string_at(0) if image.size == (13, 13) else prepare(image)
)
"""
RUN = """
import json, latentry, psutil
from model import encode
options = {"tiles": 8} if __import__("sys").argv[1:] else {}
latents = latentry.encode("photos", name="a", encoder=encode, size=112, max_rejected=0.5, **options)
print(json.dumps([{n.id: n.reason for n in latents.report.rejected}, psutil.Process().children()]))
"""


@pytest.mark.extended
@pytest.mark.parametrize("regions", [(), pytest.param(["tiles"], marks=pytest.mark.weekly)])
def test_a_decoder_that_crashes_rejects_only_its_file(regions):
    photo_folder(count=6)
    put("photos/train/cat/evil.png", 50, size=13)
    numpy_project()
    Path("sitecustomize.py").write_text(CRASHING)
    done = python("-c", RUN, *regions, env=os.environ | {"PYTHONPATH": os.getcwd()})
    rejected, children = json.loads(done.out)
    assert {id_.partition("#")[0] for id_ in rejected} == {"train/cat/evil.png"}
    assert all("crashed" in reason for reason in rejected.values())
    assert children == []


@pytest.mark.extended
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_helper_outlives_a_stopped_run(stop):
    photo_folder(count=40)
    numpy_project()
    with Path("model.py").open("a") as module:
        module.write(
            "import time\nplain = encode\ndef encode(images):\n"
            "    if len(images) > 3: open('started', 'w'); time.sleep(60)\n"
            "    return plain(images)\n"
        )
    command = "-m latentry encode photos --name a --size 112 --encoder py:model:encode"
    with background(*command.split(), stderr=subprocess.PIPE) as run:
        wait_for(Path("started").exists)
        children = psutil.Process(run.pid).children()
        assert children
        os.killpg(run.pid, stop)  # as a terminal does
        errors = run.communicate(timeout=30)[1]  # the helpers share this pipe
    assert b"Traceback" not in errors
    wait_for(lambda: not any(map(is_alive, children)), seconds=10)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def alone():
    with helpers.exclusively():
        started = time.time()
        time.sleep(0.2)
        return started, time.time()


@pytest.mark.extended
def test_large_images_take_turns_across_processes(monkeypatch):
    monkeypatch.setattr(helpers, "_idle", [])
    monkeypatch.setattr(helpers, "_PATH", [*helpers._PATH, str(Path(__file__).parent)])
    list(thread_map(lambda _: helpers.in_helper(time.sleep, 0.2), range(2), 2))
    calls = [lambda: helpers.in_helper(alone)] * 2 + [alone]
    times = np.ravel(sorted(thread_map(lambda call: call(), calls, 3)))
    for helper in helpers._idle:
        helper.end()
    assert (np.diff(times) >= 0).all()


def test_a_helper_that_cannot_start_rejects_no_image(monkeypatch):
    monkeypatch.setattr(helpers, "_idle", [])
    monkeypatch.setattr(helpers, "_START", "raise SystemExit(3)")
    with pytest.raises(helpers.LatentryError, match="could not start"):
        helpers.in_helper(abs, -1)


def test_a_helper_that_was_killed_while_idle_is_replaced():
    killed = psutil.Process(helpers.in_helper(os.getpid))
    killed.kill()
    wait_for(lambda: not is_alive(killed))
    assert helpers.in_helper(os.getpid) != killed.pid


def test_errors_and_large_arrays_come_back():
    with pytest.raises(ZeroDivisionError):
        helpers.in_helper(divmod, 1, 0)
    values = np.arange(3_000_000)
    np.testing.assert_array_equal(helpers.in_helper(np.negative, values), -values)
