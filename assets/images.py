"""The `image_source`, `raw_images` and `preprocessed_tensors` assets."""

import dagster as dg

from latentry.assets import keys
from latentry.compute.local import Compute
from latentry.encoders.backends.mae import spec_digest, training_recipe
from latentry.pipeline.preprocessed_tensors.decode import LazyTensors
from latentry.pipeline.raw_images import observe_images, run_image_index
from latentry.resources import ComputeResource, StoreResource
from latentry.schemas import Checkpoint, ImageIndex, Recipe
from latentry.schemas.project import ImagesSpec, MaeSpec
from latentry.support.digests import digest_values


def image_assets(name: str, spec: ImagesSpec) -> list[dg.SourceAsset | dg.AssetsDefinition]:
    @dg.observable_source_asset(
        key=keys.image_source(name),
        group_name=keys.GROUP,
        op_tags={"dagster/priority": 1},  # a wrong path should not wait for a model to load
    )
    def image_source(context: dg.OpExecutionContext, store: StoreResource) -> dg.ObserveResult:
        """The user's images, at their source. The data version is a digest of their content."""
        index = observe_images(store.open(), name, spec, context.run_id)
        return dg.ObserveResult(data_version=dg.DataVersion(index.digest))

    @dg.asset(
        key=keys.raw_images(name),
        deps=[image_source],
        group_name=keys.GROUP,
        kinds={"parquet"},
        code_version=digest_values(spec.model_copy(update=dict.fromkeys(spec.path_keys))),
        io_manager_key="manifest_io_manager",
    )
    def raw_images(
        context: dg.AssetExecutionContext, store: StoreResource
    ) -> dg.MaterializeResult[ImageIndex]:
        """A row for each image: id, split, location, content digest, label and metadata."""
        index = run_image_index(store.open(), name, spec, context.run.run_id)
        return dg.MaterializeResult(value=index, data_version=dg.DataVersion(index.digest))

    return [image_source, raw_images]


def tensors_asset(images: str, encoder: str, mae: MaeSpec | None) -> dg.AssetsDefinition:
    """Build `preprocessed_tensors`. Pass `mae` if the encoder is trained on these tensors.

    The recipe then comes from that spec, since there is no checkpoint yet to take it from.
    """
    ins = {"index": dg.AssetIn(keys.raw_images(images))}
    if not mae:
        ins["checkpoint"] = dg.AssetIn(keys.encoder_checkpoint(encoder))
    asset = dg.asset(
        key=keys.preprocessed_tensors(images, encoder),
        ins=ins,
        description="Every image as uint8 RGB pixels, prepared by the encoder's recipe.",
        group_name=keys.GROUP,
        kinds={"hdf5"},
        code_version=spec_digest(mae) if mae else "1",
        io_manager_key="hdf5_io_manager",
    )

    def tensors(
        compute: Compute, index: ImageIndex, recipe: Recipe
    ) -> dg.MaterializeResult[LazyTensors]:
        version = dg.DataVersion(digest_values(index.digest, recipe.for_pixels()))
        return dg.MaterializeResult(value=LazyTensors(index, recipe, compute), data_version=version)

    def for_training(
        store: StoreResource, compute: ComputeResource, index: ImageIndex
    ) -> dg.MaterializeResult[LazyTensors]:
        assert mae
        return tensors(compute.open(store), index, training_recipe(store.open(), encoder, mae))

    def for_encoding(
        store: StoreResource, compute: ComputeResource, index: ImageIndex, checkpoint: Checkpoint
    ) -> dg.MaterializeResult[LazyTensors]:
        return tensors(compute.open(store), index, checkpoint.recipe)

    return asset(for_training if mae else for_encoding)
