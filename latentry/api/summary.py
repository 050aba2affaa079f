"""The summary that is printed after a run, and short descriptions of columns."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

from latentry.dataset.latents import Latents
from latentry.errors import SpecError
from latentry.project.file import PROJECT_VARIABLE, STORE_VARIABLE, find_store
from latentry.schemas import DictOf, ListOf, Nullable, Published, ReleaseMetadata, Tensor
from latentry.schemas.decisions import describe_decisions
from latentry.schemas.features import Feature
from latentry.schemas.forecast import Forecast
from latentry.schemas.latent_key import TEXT_EMBEDDING
from latentry.schemas.settings import describe_changes
from latentry.store.layout import Store
from latentry.support.messages import byte_size, counted, format_facts, printable, some
from latentry.support.progress import console


def summary_fields(store: Store, published: Published) -> dict[str, Any]:
    """Return the summary as `--json` prints it."""
    metadata, path = published.metadata, (store.root / published.directory).url
    identity = {"name": metadata.name, "version": metadata.version, "path": path}
    changes = published.changes and published.changes.model_dump(exclude_defaults=True)
    outcome = {"published": published.new, "changes": changes, "warnings": published.cautions}
    outcome |= {"changed_settings": published.changed_settings, "accepted": published.accepted}
    outcome |= {"not_checked": published.not_checked}
    outcome |= {"devices": published.devices, "runtimes": published.runtimes}
    counts = published.counts.model_dump(exclude_none=True)
    return identity | {"classes": list(metadata.classes)} | counts | outcome


def summary_lines(store: Store, published: Published) -> Iterator[str]:
    metadata, counts = published.metadata, published.counts
    splits = ", ".join(f"{rows:,} {split}" for split, rows in metadata.splits.items())
    facts = {"rows": f"{splits} ({byte_size(metadata.size)})"}
    if (images := metadata.lineage.images) and (key := metadata.lineage.key):
        checkpoint = key.checkpoint
        classes = metadata.classes
        facts["classes"] = f"{len(classes):,}: {some(classes, 8)}" if classes else "none"
        facts["latent"] = describe_feature(metadata.record_schema.columns["latent"])
        facts["images"] = (
            f"{counts.encoded:,} encoded, {counts.reused:,} reused, {counts.rejected:,} rejected"
        )
        if key.views:
            facts["views"] = f"{key.views}; {counts.encoded_views or 0:,} encoded"
        if key.text:
            embedding = describe_feature(metadata.record_schema.columns[TEXT_EMBEDDING])
            origin, count = key.text.checkpoint.origin, counts.encoded_texts or 0
            facts["text"] = f"{embedding} by {origin}; {count:,} encoded"
        facts |= published.details
        facts["device"] = ", ".join(published.devices)
        facts["runtime"] = ", ".join(published.runtimes)
        facts["pattern"] = "\n".join(map(shlex.quote, images.patterns))
        facts["left out"] = ", ".join(
            f"{count:,} by {option}" for option, count in images.left_out.items()
        )
        facts["review"] = describe_decisions(images.decisions)
        if changes := published.changes:
            facts[f"since {changes.since}"] = str(changes)
        facts["settings"] = "\n".join(describe_changes(published.changed_settings))
        facts["accepted"] = "\n".join(published.accepted)
        differences = checkpoint.differences if counts.encoded and not counts.reused else ""
        facts["checkpoint"] = f"{checkpoint.ref}, {checkpoint.origin}\n{differences}".strip()
        facts["scaling"] = str(checkpoint.vae or "")
        facts["accuracy"] = published.accuracy
        if (training := checkpoint.training) and training.held_out_losses:
            loss, baseline = training.held_out_losses[-1][1], training.mean_image_loss
            facts["masked loss"] = f"{loss:.3f} held out; the mean-image baseline is {baseline:.3f}"
    else:
        facts["columns"] = describe_columns(metadata, limit=12)
        facts["parent"] = "\n".join(parent.summary for parent in metadata.lineage.parents)
        facts["checkpoint"] = "\n".join(f"{c.ref}, {c.origin}" for c in metadata.checkpoints)
    warnings = f" with {counted(len(published.cautions), 'warning')}" if published.cautions else ""
    facts["report"] = f"passed{warnings}; see: latentry report {metadata.name}"
    facts["warnings"] = "\n".join(published.cautions)
    facts["noted"] = "\n".join(published.noted)
    facts["unchecked"] = "\n".join(published.not_checked)
    facts["path"] = (store.root / published.directory).url
    title = f"Released {metadata.ref}" if published.new else f"{metadata.ref} is up to date"
    yield from format_facts(f"\n{title}", facts.items())
    argument = "" if _is_default_store(store) else f", store={store.root.url!r}"
    yield f"\n    import latentry\n    latents = latentry.load({metadata.ref!r}{argument})"


def report_outcome(store_url: str, outcome: Published | Forecast) -> Latents | Forecast:
    """Print a summary to standard error, and return the forecast or the opened release."""
    if isinstance(outcome, Published):
        return report_release(Store.at(store_url), outcome)
    console().print(str(outcome))
    return outcome


def report_release(store: Store, published: Published) -> Latents:
    """Print the summary to standard error, and open the release."""
    console().print(printable("\n".join(summary_lines(store, published))))
    return Latents(store.releases(published.metadata.name).get(published.metadata.version))


def describe_columns(metadata: ReleaseMetadata, limit: int) -> str:
    columns = metadata.record_schema.columns.items()
    return some([f"{name}: {describe_feature(column)}" for name, column in columns], limit)


def describe_feature(feature: Feature) -> str:
    if isinstance(feature, DictOf):
        return ", ".join(f"{key} {describe_feature(item)}" for key, item in feature.fields.items())
    if isinstance(feature, ListOf | Nullable):
        prefix = "list of" if feature.kind == "list" else "optional"
        return f"{prefix} {describe_feature(feature.item)}"
    if isinstance(feature, Tensor):
        return f"{feature.shape} {feature.dtype}" if feature.shape else feature.dtype
    return feature.kind


def _is_default_store(store: Store) -> bool:
    """Return whether `latentry.load` finds this store without an argument or a variable."""
    try:
        return not {STORE_VARIABLE, PROJECT_VARIABLE} & os.environ.keys() and find_store() == store
    except SpecError:  # ./latentry.yaml is invalid, and the run used another project file
        return False
