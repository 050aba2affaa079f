"""The stages of a project: what each is made from, and so the order in which they run.

A stage is named like its asset: the images, encoder or set that it belongs to, and then its kind.
"""

from collections.abc import Iterator

from latentry.pipeline.preprocessed_tensors.decode import needs_only_previews
from latentry.schemas import (
    Candidate,
    Checkpoint,
    ImageIndex,
    PreprocessedTensors,
    Project,
    Published,
    Report,
)
from latentry.schemas.base import Stored
from latentry.support.digests import digest_values

Stage = tuple[str, ...]

# What each kind of stage stores. The other kinds are sources, which are only observed.
MANIFESTS: dict[str, type[Stored]] = {
    "raw_images": ImageIndex,
    "preprocessed_tensors": PreprocessedTensors,
    "encoder_checkpoint": Checkpoint,
    "latent_tfrecords": Candidate,
    "validation_report": Report,
    "release": Published,
}

_NOT_IN_RECORDS = {*("version", "notes", "validation", "auto_update", "batch_size", "runtime")}


def inputs(project: Project, stage: Stage) -> list[Stage]:
    """Return the stages whose manifests this one is made from."""
    match stage:
        case images, encoder, "preprocessed_tensors":
            # An encoder that is trained on these images gets its recipe from the spec.
            is_training = project.encoders[encoder].trained_on == images
            checkpoint = [] if is_training else [(encoder, "encoder_checkpoint")]
            return [(images, "raw_images"), *checkpoint]
        case encoder, "encoder_checkpoint" if trained_on := project.encoders[encoder].trained_on:
            return [(trained_on, encoder, "preprocessed_tensors")]
        case name, "latent_tfrecords":
            spec = project.latents[name]
            checkpoints = [(encoder, "encoder_checkpoint") for encoder in spec.encoders]
            return [(spec.images, spec.encoder, "preprocessed_tensors"), *checkpoints]
        case name, "validation_report":
            return [(name, "latent_tfrecords")]
        case name, "release":
            return [(name, "latent_tfrecords"), (name, "validation_report")]
    return []


def sources(project: Project, stage: Stage) -> list[Stage]:
    """Return the sources that put this stage out of date when they change.

    Dagster passes staleness on for only one hop, so some are indirect.
    """
    match stage:
        case (images, "raw_images") | (images, _, "preprocessed_tensors"):
            return [(images, "image_source")]
        case encoder, "encoder_checkpoint" if not project.encoders[encoder].trained_on:
            return [(encoder, "weights_source")]
        case _, "latent_tfrecords":
            return [source for each in inputs(project, stage) for source in sources(project, each)]
        case name, "release":
            return [(name, "pending_changes")]
    return []


def run_order(project: Project, *targets: Stage) -> list[Stage]:
    """Return the targets and all the stages that they need, each after its inputs."""

    def walk(stage: Stage) -> Iterator[Stage]:
        for each in inputs(project, stage):
            yield from walk(each)
        yield stage

    return list(dict.fromkeys(stage for target in targets for stage in walk(target)))


def spec_digest(project: Project, stage: Stage) -> str:
    """Digest the keys of the project that a stage reads. Dagster calls this its code version.

    A stage leaves out the paths of its files, whose content is the version of its source.
    """
    match stage:
        case images, "raw_images":
            spec = project.images[images]
            return digest_values(spec.model_copy(update=dict.fromkeys(spec.path_keys)))
        case images, encoder, "preprocessed_tensors":
            if project.encoders[encoder].trained_on == images:
                return spec_digest(project, (encoder, "encoder_checkpoint"))
            return "previews" if needs_only_previews(project, images, encoder) else "1"
        case encoder, "encoder_checkpoint":
            keys, excluded = project.encoders[encoder], {"path", "weights", "notes"}
            return digest_values(
                keys.model_dump(mode="json", exclude=excluded, exclude_defaults=True)
            )
        case name, "latent_tfrecords":
            latents = project.latents[name]
            return digest_values(latents.model_dump(exclude=_NOT_IN_RECORDS, exclude_defaults=True))
        case name, "validation_report":
            return digest_values(project.latents[name].validation)
        case name, "pending_changes":  # the plan reads every key of the set
            return digest_values(project.only(name))
    return "1"
