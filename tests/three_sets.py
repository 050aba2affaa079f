"""A project with two sources, two encoders and three sets, and Dagster's view of it."""

import inspect
import time
from pathlib import Path

import dagster as dg
import numpy as np
import yaml
from PIL import Image

from latentry.assets import build_definitions
from support import pooled, put

SETS = {
    "pets_color": {"images": "pets", "encoder": "color"},
    "pets_edges": {"images": "pets", "encoder": "edges"},
    "birds_color": {"images": "birds", "encoder": "color"},
}
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
ENCODE = """
def encode(images):
    latents = pooled(images) * SCALE
    latents[images.max((1, 2, 3)) == 1] = numpy.nan  # see `poison`
    return latents
"""


def write_three_sets(settings=None, **sets):
    """Write the project. Calling it again rewrites only the project file, with these keys."""
    if not Path("pets").exists():
        for seed in range(12):
            put(f"pets/{'dog' if seed % 2 else 'cat'}/{seed}.png", seed)
            put(f"birds/{'owl' if seed % 2 else 'jay'}/{seed}.png", 100 + seed)
        for name in ("color", "edges"):
            set_weights(name, 1 if name == "color" else -1)
            header = "import numpy\nSCALE = numpy.load(__file__.replace('.py', '.npy'))\n"
            Path(f"{name}.py").write_text(header + inspect.getsource(pooled) + ENCODE)
    encoder = {"kind": "py", "preprocess": {"size": 16}}
    project = {
        "images": {name: {"path": name, "max_rejected": 0.5} for name in ("pets", "birds")},
        "encoders": {
            name: {**encoder, "function": f"{name}:encode", "weights": [f"{name}.npy"]}
            for name in ("color", "edges")
        },
        "latents": {name: spec | sets.get(name, {}) for name, spec in SETS.items()},
    }
    Path("latentry.yaml").write_text(yaml.safe_dump(project | (settings or {})))


def set_weights(encoder, scale):
    np.save(f"{encoder}.npy", float(scale))


def poison(path):
    """Write an image whose latent is NaN, which blocks the release."""
    Image.new("RGB", (16, 16), (1, 1, 1)).save(path)


def key(text):
    return dg.AssetKey.from_user_string(text)


def launch(instance, *keys, **options):
    """Run the selected assets, as the UI's buttons do."""
    job = build_definitions().resolve_implicit_global_asset_job_def()
    selection = [key(each) if isinstance(each, str) else each for each in keys]
    options = {
        "raise_on_error": False,
        **options,
        "run_config": QUIET | options.get("run_config", {}),
    }
    return job.execute_in_process(asset_selection=selection, instance=instance, **options)


def statuses(instance):
    """Each materialisable asset's status, from the code that the UI's server uses."""
    from dagster._core.definitions.data_version import CachingStaleStatusResolver
    from dagster._core.loader import LoadingContextForTest

    graph = build_definitions().resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    return {
        each.to_user_string(): resolver.get_status(each).value
        for each in graph.materializable_asset_keys
    }


def unsynced(instance):
    return sorted(name for name, status in statuses(instance).items() if status != "FRESH")


class Daemon:
    """Evaluates one sensor and executes the runs that it requests, as Dagster's daemon does."""

    def __init__(self, instance, name="status_of_sets", definitions=None):
        self.instance, self.cursor = instance, None
        self.definitions = definitions or build_definitions()
        self.sensor = self.definitions.resolve_sensor_def(name)

    def evaluate(self):
        time.sleep(0.03)  # a file that has only just changed has no stamp yet
        context = dg.build_sensor_context(
            self.instance, self.cursor, definitions=self.definitions, sensor_name=self.sensor.name
        )
        with context:
            result = self.sensor.evaluate_tick(context)
        self.cursor, self.reason = result.cursor, result.skip_message
        return result.run_requests

    def tick(self):
        """Return the result of the run that this tick requested, if any."""
        for request in self.evaluate():
            tags = {**request.tags, "dagster/sensor_name": self.sensor.name}
            if request.asset_selection:
                return launch(self.instance, *request.asset_selection, tags=tags)
            job = build_definitions().resolve_job_def(self.sensor.job_name)
            return job.execute_in_process(
                QUIET, instance=self.instance, tags=tags, raise_on_error=False
            )
        return None

    def settle(self):
        """Tick until two in a row request nothing. Return the number of runs."""
        runs = [True]
        while any(runs[-2:]):
            runs.append(bool(self.tick()))
            assert len(runs) < 10, "the sensor never rests"
        return sum(runs) - 1


def latest(instance, asset, fetch="fetch_materializations"):
    """The metadata of an asset's events, newest first."""
    records = getattr(instance, fetch)(key(asset), limit=100).records
    events = (record.asset_materialization or record.asset_observation for record in records)
    return [{label: entry.value for label, entry in event.metadata.items()} for event in events]


def observed(instance, asset):
    return latest(instance, asset, "fetch_observations")


def messages(instance, result):
    """What a run logged through Latentry, with the step of each message."""
    entries = instance.all_logs(result.run_id)
    return [(each.step_key, each.user_message) for each in entries if not each.dagster_event]
