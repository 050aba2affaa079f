"""Declare a project's asset graph: each asset's parents, group, code version and description."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import dagster as dg

from latentry.assets import keys
from latentry.encoders.backends.mae import spec_digest
from latentry.pipeline.preprocessed_tensors.decode import needs_only_previews
from latentry.resources.running_step import COMPUTE, STORE
from latentry.schemas import Project
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.project import MaeSpec
from latentry.support.digests import digest_values

Decorator = Callable[[Callable[..., Any]], dg.AssetsDefinition]


class Graph:
    """A project's asset specs. Sets with the same images or encoder share those assets."""

    def __init__(self, project: Project) -> None:
        self.project = project
        compute = project.compute.model_dump_json(exclude_defaults=True)
        settings = {STORE: project.store, COMPUTE: compute}
        specs = [spec.merge_attributes(metadata=settings) for spec in _specs(project)]
        # The UI folds each group into a box when there are several, which one set does not need.
        if len(project.latents) == 1:
            specs = [spec.replace_attributes(group_name=min(project.latents)) for spec in specs]
        self.specs = {spec.key: spec for spec in specs}

    def parents(self, key: dg.AssetKey) -> list[dg.AssetKey]:
        return [dep.asset_key for dep in self.specs[key].deps]

    def stages(self, name: str) -> set[dg.AssetKey]:
        """Return the assets of a set's job: its release, and all that a run does before it."""
        found, waiting = set(), [keys.release(name)]
        while waiting:
            found.add(key := waiting.pop())
            waiting += self.parents(key)
        return found - {keys.pending_changes(name)}

    def asset(
        self, key: dg.AssetKey, ins: dict[str, dg.AssetKey] | None = None, **options: Any
    ) -> Decorator:
        """Like `dagster.asset`, for a declared asset. `ins` names the parents that it loads."""
        spec, ins = self.specs[key], ins or {}
        decorator: Decorator = dg.asset(
            key=key,
            ins={argument: dg.AssetIn(parent) for argument, parent in ins.items()},
            deps=[parent for parent in self.parents(key) if parent not in ins.values()],
            description=spec.description,
            group_name=spec.group_name,
            kinds=spec.kinds,
            code_version=spec.code_version,
            metadata=spec.metadata,
            **options,
        )
        return decorator

    def observable(self, key: dg.AssetKey) -> Decorator:
        with warnings.catch_warnings():  # every way to declare an observable asset is in beta
            warnings.filterwarnings("ignore", ".*multi_observable_source_asset", dg.BetaWarning)
            decorator: Decorator = dg.multi_observable_source_asset(
                specs=[self.specs[key]], name=key.to_python_identifier()
            )
        return decorator


def decoded_pairs(project: Project) -> dict[tuple[str, str], str]:
    """Return each (images, encoder) that has `preprocessed_tensors`, and that asset's group."""
    pairs = {
        (spec.trained_on, name): _encoder_group(name)
        for name, spec in project.encoders.items()
        if spec.trained_on
    }
    for name, latents in project.latents.items():
        pairs.setdefault((latents.images, latents.encoder), name)
    return pairs


def _specs(project: Project) -> Iterator[dg.AssetSpec]:
    for name in project.images:
        yield from _image_specs(project, name)
    for name in project.encoders:
        yield from _encoder_specs(project, name)
    for (images, encoder), group in decoded_pairs(project).items():
        yield _tensors_spec(project, images, encoder, group)
    for name in project.latents:
        yield from _set_specs(project, name)


def _image_specs(project: Project, name: str) -> Iterable[dg.AssetSpec]:
    spec, group = project.images[name], f"{name.removesuffix('_images')}_images"
    yield dg.AssetSpec(
        keys.image_source(name),
        description=f"The images `{name}`, where you keep them, versioned by content.",
        group_name=group,
    )
    yield dg.AssetSpec(
        keys.raw_images(name),
        deps=[keys.image_source(name)],
        description=f"A row for each image of `{name}`: id, split, digest, label and metadata.",
        group_name=group,
        kinds={"parquet"},
        code_version=digest_values(spec.model_copy(update=dict.fromkeys(spec.path_keys))),
    )


def _encoder_specs(project: Project, name: str) -> Iterable[dg.AssetSpec]:
    spec, group = project.encoders[name], _encoder_group(name)
    if isinstance(spec, MaeSpec):
        yield dg.AssetSpec(
            keys.encoder_checkpoint(name),
            deps=[keys.preprocessed_tensors(spec.train_on, name)],
            description=f"The masked autoencoder `{name}`: weights, recipe, version and notes.",
            group_name=group,
            kinds={"tensorflow"},
            code_version=digest_values(spec_digest(spec), spec.version),
        )
        return
    yield dg.AssetSpec(
        keys.weights_source(name),
        description=f"The weights of `{name}`, where you keep them, versioned by content.",
        group_name=group,
    )
    settings = spec.model_dump(exclude={"path", "weights", "notes"}, exclude_defaults=True)
    yield dg.AssetSpec(
        keys.encoder_checkpoint(name),
        deps=[keys.weights_source(name)],
        description=f"The store's own copy of `{name}`: weights, recipe, version and notes.",
        group_name=group,
        code_version=digest_values(settings),
    )


def _tensors_spec(project: Project, images: str, encoder: str, group: str) -> dg.AssetSpec:
    spec = project.encoders[encoder]
    # Dagster passes staleness on for only one hop, so the source is a parent too.
    deps, code_version = [keys.raw_images(images), keys.image_source(images)], "1"
    if isinstance(spec, MaeSpec) and spec.train_on == images:
        code_version = spec_digest(spec)  # the recipe comes from the spec, before any checkpoint
    else:
        deps.append(keys.encoder_checkpoint(encoder))
    form = f"uint8 RGB pixels, by the recipe of `{encoder}`"
    if needs_only_previews(project, images, encoder):
        code_version, form = "previews", "small previews. Buckets are decoded as they are encoded"
    return dg.AssetSpec(
        keys.preprocessed_tensors(images, encoder),
        deps=deps,
        description=f"The images `{images}` as {form}. Only the recipe, if pixels are not kept.",
        group_name=group,
        kinds={"hdf5"},
        code_version=code_version,
    )


def _set_specs(project: Project, name: str) -> Iterable[dg.AssetSpec]:
    spec = project.latents[name]
    images, encoder = spec.images, spec.encoder
    sources = [keys.image_source(images)]
    sources += [keys.weights_source(e) for e in spec.encoders if not project.encoders[e].trained_on]
    yield dg.AssetSpec(
        keys.latent_tfrecords(name),
        deps=[
            keys.preprocessed_tensors(images, encoder),
            *map(keys.encoder_checkpoint, spec.encoders),
            *sources,
        ],
        description=f"The candidate for `{name}`: the images `{images}`, encoded by `{encoder}`.",
        group_name=name,
        kinds={"tfrecord"},
        code_version=LatentKey.code_version(spec),
    )
    yield dg.AssetSpec(
        keys.validation_report(name),
        deps=[keys.latent_tfrecords(name)],
        description=f"Checks and statistics, from reading back the candidate for `{name}`.",
        group_name=name,
        kinds={"json"},
        code_version=digest_values(spec.validation),
    )
    yield dg.AssetSpec(
        keys.pending_changes(name),
        description=f"What a run of `{name}` would publish, and why. A sensor keeps it current.",
        group_name=name,
    )
    yield dg.AssetSpec(
        keys.release(name),
        deps=[
            keys.latent_tfrecords(name),
            keys.validation_report(name),
            keys.pending_changes(name),
        ],
        description=(
            f"The set `{name}` under its version, as a directory that stock TFDS opens. It is "
            "unsynced when there is something to publish, and materialising it does all the work."
        ),
        group_name=name,
        kinds={"tfds"},
        code_version="1",
    )


def _encoder_group(name: str) -> str:
    return f"{name.removesuffix('_encoder')}_encoder"
