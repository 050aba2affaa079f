"""The closing words of a run."""

import os

from latentry.cli.terminal import say, say_facts, say_json
from latentry.errors import SpecError
from latentry.project.file import PROJECT_VARIABLE, STORE_VARIABLE, find_store
from latentry.schemas import DictOf, ListOf, Nullable, Published, ReleaseMetadata, Tensor
from latentry.schemas.features import Feature
from latentry.store.layout import Store
from latentry.support.messages import byte_size, counted, some


def summarise(store: Store, published: Published, as_json: bool) -> None:
    metadata, counts = published.metadata, published.counts
    path = (store.root / published.directory).url
    if as_json:
        identity = {"name": metadata.name, "version": metadata.version, "path": path}
        say_json({**identity, **counts.model_dump(), "published": published.new})
        return
    splits = ", ".join(f"{rows:,} {split}" for split, rows in metadata.splits.items())
    facts = {"rows": f"{splits} ({byte_size(metadata.size)})"}
    if checkpoint := metadata.lineage.checkpoint:
        facts["latent"] = shape_of(metadata.record_schema.columns["latent"])
        facts["images"] = (
            f"{counts.encoded:,} encoded, {counts.reused:,} reused, {counts.rejected:,} rejected"
        )
        facts["checkpoint"] = f"{checkpoint.ref}, {checkpoint.origin}"
        if (training := checkpoint.training) and training.held_out_losses:
            facts["masked loss"] = (
                f"{training.held_out_losses[-1][1]:.3f} held out; "
                f"the mean image gives {training.mean_image_loss:.3f}"
            )
    else:
        facts["columns"] = columns_of(metadata, limit=12)
    warnings = f", with {counted(len(published.cautions), 'warning')}" * bool(published.cautions)
    facts["report"] = f"sound{warnings}; see: latentry report {metadata.name}"
    facts["path"] = path
    where = "" if _is_found_unasked(store) else f", store={store.root.url!r}"
    say("")
    say_facts(
        f"Released {metadata.ref}" if published.new else f"{metadata.ref} is up to date",
        facts.items(),
    )
    say("", "    import latentry", f"    latents = latentry.load({metadata.ref!r}{where})")


def columns_of(metadata: ReleaseMetadata, limit: int) -> str:
    columns = metadata.record_schema.columns.items()
    return some([f"{name}: {shape_of(each)}" for name, each in columns], limit)


def shape_of(feature: Feature) -> str:
    if isinstance(feature, DictOf):
        return ", ".join(f"{name} {shape_of(each)}" for name, each in feature.fields.items())
    if isinstance(feature, ListOf | Nullable):
        return f"{'list of' if feature.kind == 'list' else 'optional'} {shape_of(feature.item)}"
    if isinstance(feature, Tensor):
        return f"{feature.shape} {feature.dtype}" if feature.shape else feature.dtype
    return feature.kind


def _is_found_unasked(store: Store) -> bool:
    try:
        return not {STORE_VARIABLE, PROJECT_VARIABLE} & os.environ.keys() and find_store() == store
    except SpecError:  # the project file here is broken, and another was given
        return False
