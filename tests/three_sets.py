"""A project with two sources, two encoders and three sets, and Dagster's view of it."""

import inspect
from pathlib import Path

import dagster as dg
import numpy as np
import yaml

from latentry.assets import build_definitions
from support import pooled, put

SETS = {
    "pets_color": {"images": "pets", "encoder": "color"},
    "pets_edges": {"images": "pets", "encoder": "edges"},
    "birds_color": {"images": "birds", "encoder": "color"},
}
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
            header = f"import numpy\nSCALE = numpy.load('{name}.npy')\n"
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
    from PIL import Image

    Image.new("RGB", (16, 16), (1, 1, 1)).save(path)


def key(text):
    return dg.AssetKey.from_user_string(text)


def launch(instance, *keys, **options):
    """Run the selected assets, as the UI's buttons do."""
    job = build_definitions().resolve_implicit_global_asset_job_def()
    selection = [key(each) if isinstance(each, str) else each for each in keys]
    options = {"raise_on_error": False, "run_config": {}} | options
    options["run_config"] |= {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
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
