"""Build a project's asset graph. Sets with the same images or encoder share those assets."""

import warnings
from typing import Any

import dagster as dg

from latentry import resources
from latentry.assets import keys
from latentry.assets.encoders import imported_checkpoint, trained_checkpoint
from latentry.assets.images import image_assets, tensors_asset
from latentry.assets.latents import latent_assets, report_checks
from latentry.assets.sensors import update_sensor
from latentry.errors import SpecError
from latentry.project.file import AnyPath
from latentry.project.loading import load_project
from latentry.schemas import Project
from latentry.schemas.project import MaeSpec
from latentry.store.layout import Store

# A process for each step costs seconds and reloads the model. Users can override this default.
_IN_PROCESS: dict[str, Any] = {"execution": {"config": {"in_process": {}}}}


def build_definitions(
    project: Project | AnyPath | None = None, *, store: AnyPath | None = None
) -> dg.Definitions:
    """Build a project's assets and checks, and one job for each set, named after the set.

    Args:
        project: A `Project`, or the path of a project file. Defaults to `LATENTRY_PROJECT`, then
            `./latentry.yaml`.
        store: A folder or URL to use instead of the project's store.
    """
    if not isinstance(project, Project):
        project = load_project(project, store)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*observable_source_asset", dg.BetaWarning)
        assets = _assets(project)
    jobs = {name: _job(name) for name in project.latents}
    url = str(store or project.store)
    return dg.Definitions(
        assets=assets,
        asset_checks=[report_checks(name) for name in project.latents],
        jobs=jobs.values(),
        sensors=[
            update_sensor(project, name, jobs[name], Store.at(url))
            for name, spec in project.latents.items()
            if spec.auto_update
        ],
        resources=_resources(project, url),
    )


def _assets(project: Project) -> list[Any]:
    assets: list[Any] = []
    pairs = {(spec.images, spec.encoder) for spec in project.latents.values()}
    for name, images in project.images.items():
        assets += image_assets(name, images)
    for name, encoder in project.encoders.items():
        if isinstance(encoder, MaeSpec):  # it is trained on its tensors, so they come before it
            assets.append(trained_checkpoint(name, encoder))
            assets.append(tensors_asset(encoder.train_on, name, encoder))
            pairs.discard((encoder.train_on, name))
        else:
            assets += imported_checkpoint(name, encoder)
    assets += [tensors_asset(*pair, None) for pair in sorted(pairs)]
    for name, spec in project.latents.items():
        encoder = project.encoders[spec.encoder]
        sources = [keys.image_source(spec.images)]
        sources += [] if encoder.trained_on else [keys.weights_source(spec.encoder)]
        assets += latent_assets(name, spec, sources, encoder)
    return assets


def _job(name: str) -> Any:
    chain = dg.AssetSelection.assets(keys.release(name)).upstream()
    try:
        dg.GraphDefinition(name)
    except dg.DagsterInvalidDefinitionError:
        raise SpecError(f"Dagster reserves the name {name}. Use {name}_latents.") from None
    return dg.define_asset_job(
        name,
        chain | chain.upstream_source_assets(),
        config=_IN_PROCESS,
        description=f"Update the latent set {name}.",
    )


def _resources(project: Project, url: str) -> dict[str, Any]:
    store = resources.StoreResource(url=url)
    return {
        "store": store,
        "compute": resources.ComputeResource(**project.compute.model_dump()),
        "manifest_io_manager": resources.ManifestIOManager(store=store),
        "checkpoint_io_manager": resources.CheckpointIOManager(store=store),
        "hdf5_io_manager": resources.HDF5IOManager(store=store),
        "tfrecord_io_manager": resources.TFRecordIOManager(store=store),
    }
