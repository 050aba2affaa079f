from typing import Any

import dagster as dg

from latentry.dataset.latents import Latents
from latentry.pipeline.latent_tfrecords.assemble import write_candidate
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.release.saved_data import SaveOptions, as_splits, save_splits
from latentry.project.parsing import parse_spec
from latentry.resources.io_managers import ManifestIOManager
from latentry.schemas import Candidate, Published, Schema
from latentry.schemas.base import snake_case
from latentry.store.references import resolve
from latentry.support.digests import digest_values

_OPTIONS = "latentry"
_LONGEST_STEM = 100


class TFRecordIOManager(ManifestIOManager):
    """Writes any data that `latentry.save` takes as a release, and loads it as `Latents`.

    An asset passes `save`'s options as `metadata={"latentry": {"batched": True}}`. Each partition
    is a set of its own, and an input that spans several gets a dict by partition key.
    """

    def serialise(self, context: dg.OutputContext, value: Any) -> Candidate | Published:
        if isinstance(value, LazyLatents):  # the pipeline validates before it releases
            return write_candidate(value, context.run_id)
        given: Any = context.definition_metadata.get(_OPTIONS, {})
        given = dict(getattr(given, "value", given))
        schema = given.pop("schema", None)
        name = _set_name(context.asset_key, _partition(context))
        options = parse_spec(SaveOptions, {**given, "name": name}, f"metadata.{_OPTIONS}")
        schema = schema and parse_spec(Schema, schema, "schema")
        return save_splits(self.open_store(), as_splits(value), options, schema, context.run_id)

    def load_input(self, context: dg.InputContext) -> Any:
        if context.dagster_type.typing_type is Candidate:
            return super().load_input(context)
        partitions = context.asset_partition_keys if context.has_asset_partitions else [None]
        loaded = {key: self._load(_set_name(context.asset_key, key)) for key in partitions}
        wants_dict = "dict" in str(context.dagster_type.typing_type).lower()
        return loaded if wants_dict or len(loaded) != 1 else loaded[partitions[0]]

    def _load(self, name: str) -> Latents:
        return Latents(resolve(name, self.open_store))


def _partition(context: dg.OutputContext) -> str | None:
    return context.asset_partition_key if context.has_asset_partitions else None


def _set_name(key: dg.AssetKey, partition: str | None) -> str:
    """Derive a set's name from an asset key, with a digest if two keys could share the name."""
    parts = [*key.path, *([] if partition is None else [partition])]
    name = "__".join(snake_case(f"a {part}")[2:] for part in parts)
    if name.split("__") == parts and name[0].isalpha() and partition is None:
        return name
    return f"{snake_case(name)[:_LONGEST_STEM]}_{digest_values(key.path, partition)[:8]}"
