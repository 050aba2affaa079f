"""Describe a project's stages to Dagster: each asset's parents, group and code version."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dagster as dg

from latentry.pipeline.preprocessed_tensors.decode import needs_only_previews
from latentry.pipeline.run import Run
from latentry.pipeline.stages import MANIFESTS, Stage, inputs, run_order, sources, spec_digest
from latentry.resources import ComputeResource, StoreResource
from latentry.resources.running_step import COMPUTE, STORE
from latentry.schemas import Project

SETTLED = "latentry/settled"  # the tag of a sensor's run: a source, a colon and its stamp

# In a description, {0} is the name of the stage's images, encoder or set.
DESCRIPTIONS = {
    "image_source": "The images `{0}` and any annotations, where you keep them, by content.",
    "raw_images": "A row for each image of `{0}`: id, split, digest, label and metadata.",
    "preprocessed_tensors": (
        "The images `{0}` as uint8 RGB pixels, by the recipe of `{1}`. Only the recipe, if pixels "
        "are not kept."
    ),
    "weights_source": "The weights of `{0}`, where you keep them, versioned by content.",
    "encoder_checkpoint": "The store's own copy of `{0}`: weights, recipe, version and notes.",
    "latent_tfrecords": "The candidate for `{0}`: its images, encoded and not yet validated.",
    "validation_report": "Checks and statistics, from reading back the candidate for `{0}`.",
    "pending_changes": "What a run of `{0}` would publish, and why. A sensor keeps it current.",
    "release": (
        "The set `{0}` under its version, as a directory that stock TFDS opens. It is unsynced "
        "when there is something to publish, and materialising it does all the work."
    ),
}
_PREVIEWS = "The images `{0}` as small previews. Buckets are decoded as they are encoded."
_FORMATS = {
    "raw_images": {"parquet"},
    "preprocessed_tensors": {"hdf5"},
    "latent_tfrecords": {"tfrecord"},
    "validation_report": {"json"},
    "release": {"tfds"},
}

Decorator = Callable[[Callable[..., Any]], dg.AssetsDefinition]


def selected_stages(context: dg.AssetExecutionContext) -> set[Stage]:
    """Return the assets that this step's run executes."""
    return {tuple(key.path) for key in context.job_def.asset_layer.executable_asset_keys}


class Graph:
    """A project's asset specs. Sets with the same images or encoder share those assets."""

    def __init__(self, project: Project) -> None:
        self.project = project
        made = run_order(
            project,
            *((name, "raw_images") for name in project.images),
            *((name, "encoder_checkpoint") for name in project.encoders),
            *((name, "release") for name in project.latents),
        )
        stages = (each for stage in made for each in (*sources(project, stage), stage))
        self.specs = {stage: self._spec(stage) for stage in stages}

    def parents(self, stage: Stage) -> list[Stage]:
        return [*inputs(self.project, stage), *sources(self.project, stage)]

    def job_assets(self, name: str) -> set[Stage]:
        """Return the assets of a set's job: its stages, and their images and weights."""
        *before, release = run_order(self.project, (name, "release"))
        return {release, *before, *(each for stage in before for each in self.parents(stage))}

    def run(
        self, context: dg.AssetExecutionContext, store: StoreResource, compute: ComputeResource
    ) -> Run:
        run, sets = context.run, self.project.sets_by_images
        images, _, stamp = run.tags.get(SETTLED, "").partition(":")
        settled = {images: stamp} if stamp and not run.parent_run_id else {}  # a re-run is manual
        own = Run(
            store.open(), self.project, run.run_id, sets, compute.open(store), True, settled=settled
        )
        selected, kinds = selected_stages(context), ("latent_tfrecords", "release")
        names = [n for n in self.project.latents if any((n, kind) in selected for kind in kinds)]
        return replace(own, together=own.together or (self.project, names))

    def asset(self, stage: Stage, ins: dict[str, Stage], **options: Any) -> Decorator:
        """Like `dagster.asset`, for a stage. `ins` names the parents that it loads."""
        spec = self.specs[stage]
        decorator: Decorator = dg.asset(
            key=spec.key,
            ins={
                argument: dg.AssetIn(list(parent), dagster_type=MANIFESTS[parent[-1]])
                for argument, parent in ins.items()
            },
            deps=[list(parent) for parent in self.parents(stage) if parent not in ins.values()],
            description=spec.description,
            group_name=spec.group_name,
            kinds=spec.kinds,
            code_version=spec.code_version,
            metadata=spec.metadata,
            **options,
        )
        return decorator

    def observable(self, stage: Stage) -> Decorator:
        with warnings.catch_warnings():  # every way to declare an observable asset is in beta
            warnings.filterwarnings("ignore", ".*multi_observable_source_asset", dg.BetaWarning)
            decorator: Decorator = dg.multi_observable_source_asset(
                specs=[self.specs[stage]], name="__".join(stage)
            )
        return decorator

    def _spec(self, stage: Stage) -> dg.AssetSpec:
        project, (*names, kind) = self.project, stage
        has_previews = kind == "preprocessed_tensors" and needs_only_previews(project, *names)
        compute = project.compute.model_dump_json(exclude_defaults=True)
        metadata = {STORE: project.store, COMPUTE: compute}
        if kind == "image_source":  # every file whose content its version follows
            source = project.images[names[0]]
            metadata |= {
                key: getattr(source, key) for key in source.path_keys if getattr(source, key)
            }
        return dg.AssetSpec(
            list(stage),
            deps=map(list, self.parents(stage)),
            description=(_PREVIEWS if has_previews else DESCRIPTIONS[kind]).format(*names),
            group_name=self._group(stage),
            kinds=_FORMATS.get(kind),
            code_version=spec_digest(project, stage) if kind in MANIFESTS else None,
            metadata=metadata,
        )

    def _group(self, stage: Stage) -> str:
        sets = self.project.latents
        match stage:
            case _ if len(sets) == 1:  # the UI folds each group into a box when there are several
                return min(sets)
            case images, "image_source" | "raw_images":
                return f"{images.removesuffix('_images')}_images"
            case encoder, "weights_source" | "encoder_checkpoint":
                return f"{encoder.removesuffix('_encoder')}_encoder"
            case images, encoder, _ if self.project.encoders[encoder].trained_on == images:
                return self._group((encoder, "encoder_checkpoint"))
            case images, encoder, _:
                return next(
                    n for n, s in sets.items() if (s.images, s.encoder) == (images, encoder)
                )
        return stage[0]
