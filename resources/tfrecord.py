"""The IO manager of releases: a set's own, and those of users' assets."""

from typing import Any

import dagster as dg

from latentry.dataset.latents import Latents
from latentry.pipeline.latent_tfrecords.assemble import write_candidate
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.release.publish import open_candidate
from latentry.pipeline.release.saved_data import SaveOptions, as_splits, save_splits
from latentry.project.parsing import parse_spec
from latentry.resources.io_managers import ManifestIOManager
from latentry.resources.running_step import current_run
from latentry.schemas import Candidate, Published, Schema
from latentry.schemas.base import snake_case
from latentry.store.layout import Store
from latentry.store.outputs import load_output
from latentry.store.references import resolve
from latentry.store.releases import Release
from latentry.support.digests import digest_values

_OPTIONS = "latentry"
_LONGEST_STEM = 100


class TFRecordIOManager(ManifestIOManager):
    """Writes any data that `latentry.save` takes as a release, and loads it as `Latents`.

    An asset passes `save`'s options as `metadata={"latentry": {"batched": True}}`. Each partition
    is a set of its own, and an input that spans several gets a dict by partition key.

    It also loads a set's `release` and `latent_tfrecords` as `Latents`.
    """

    def serialise(self, context: dg.OutputContext, value: Any) -> Candidate | Published:
        if isinstance(value, LazyLatents):  # the pipeline validates before it releases
            return write_candidate(value, context.run_id)
        if isinstance(value, Published):
            return value
        given: Any = context.definition_metadata.get(_OPTIONS, {})
        given = dict(getattr(given, "value", given))
        schema = given.pop("schema", None)
        name = _set_name(context.asset_key, _partition(context))
        options = parse_spec(SaveOptions, {**given, "name": name}, f"metadata.{_OPTIONS}")
        schema = schema and parse_spec(Schema, schema, "schema")
        return save_splits(self.open_store(), as_splits(value), options, schema, context.run_id)

    def load_input(self, context: dg.InputContext) -> Any:
        if context.dagster_type.typing_type in (Candidate, Published):
            return super().load_input(context)
        store = self._store_of(context)
        if not context.has_asset_partitions and (stage := _open_stage(store, context.asset_key)):
            return Latents(stage)
        partitions = context.asset_partition_keys if context.has_asset_partitions else [None]
        names = {key: _set_name(context.asset_key, key) for key in partitions}
        loaded = {key: Latents(resolve(name, lambda: store)) for key, name in names.items()}
        wants_dict = "dict" in str(context.dagster_type.typing_type).lower()
        return loaded if wants_dict or len(loaded) != 1 else loaded[partitions[0]]


def _open_stage(store: Store, key: dg.AssetKey) -> Release | None:
    """Open the records of a set's `latent_tfrecords` or `release`, if the key is one of those."""
    name, run = key.path[0], current_run()
    if store.releases(_set_name(key, None)).versions():  # the user's own asset has this key
        return None
    if key.path == [name, "latent_tfrecords"]:
        return open_candidate(store, load_output(store, key.path, Candidate, run))
    if key.path == [name, "release"]:
        # By its version, so that a retracted release is refused and not replaced by an older one.
        return resolve(load_output(store, key.path, Published, run).metadata.ref, lambda: store)
    return None


def _partition(context: dg.OutputContext) -> str | None:
    return context.asset_partition_key if context.has_asset_partitions else None


def _set_name(key: dg.AssetKey, partition: str | None) -> str:
    """Derive a set's name from an asset key, with a digest if two keys could share the name."""
    parts = [*key.path, *([] if partition is None else [partition])]
    name = "__".join(snake_case(f"a {part}")[2:] for part in parts)
    if name.split("__") == parts and name[0].isalpha() and partition is None:
        return name
    return f"{snake_case(name)[:_LONGEST_STEM]}_{digest_values(key.path, partition)[:8]}"
