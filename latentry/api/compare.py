"""`latentry.compare`: decide what can be said of some releases, and measure it."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from latentry.comparison.other_images import compare_images, sampled_vectors
from latentry.comparison.same_images import compare_encoders, outputs_to_score
from latentry.comparison.shared_images import SharedImages
from latentry.dataset.index import IndexedRows
from latentry.dataset.latents import Latents
from latentry.dataset.tensors import float_tensor, stored_tensors
from latentry.errors import SpecError
from latentry.pipeline.release.changes import differences
from latentry.project.file import AnyPath, find_store
from latentry.schemas.comparison import SetComparison
from latentry.schemas.release import ReleaseMetadata
from latentry.store.layout import Store
from latentry.store.references import open_for_reading
from latentry.store.releases import Release
from latentry.support.arrow_ops import positions_in
from latentry.support.messages import some
from latentry.support.process_state import restoring_settings


@restoring_settings()
def compare(
    *refs: AnyPath | Latents,
    column: str | None = None,
    html: AnyPath | None = None,
    store: AnyPath | None = None,
) -> SetComparison:
    """Compare releases, or the outputs of one.

    If they have the same images, score their encoders. If one encoder made them of different
    images, measure how far each is from the first.

    Args:
        *refs: Releases, as `load` takes them or returns them.
        column: The array to compare, such as `"latent/cls"`. By default every output is scored,
            and distances use the one that `search` does.
        html: Also write the result as a page with plots, to this .html file.
        store: As for `load`.

    Raises:
        SpecError: The releases share neither their images nor their encoder.
        DataError: A release has under four rows, or latents that are not finite.

    Example:
        >>> print(latentry.compare("resnet", "dino").verdict)
        >>> latentry.compare("real", "generated").frechet_distance
    """
    if strays := [ref for ref in refs if not isinstance(ref, str | PathLike | Latents)]:
        raise SpecError(
            f"compare takes releases, not a {type(strays[0]).__name__}. Pass each as an argument. "
            "To compare a split or another view, save it first."
        )
    paths = [ref.path if isinstance(ref, Latents) else ref for ref in refs]
    return compare_refs(paths, lambda: find_store(store), column, Path(html) if html else None)


def compare_refs(
    refs: Sequence[AnyPath], store: Callable[[], Store], column: str | None, html: Path | None
) -> SetComparison:
    releases = [open_for_reading(ref, store) for ref in refs]
    if html and html.suffix not in (".html", ".htm"):  # so that a slip overwrites no data
        raise SpecError(f"The page needs the name of an .html file, not {html}.")
    sources, names = list(map(IndexedRows, releases)), _names(releases)
    if sum(len(outputs_to_score(source, column)) for source in sources) < 2:
        raise SpecError("Name two or more releases to compare, or one with several outputs.")
    first, *others = every = [release.metadata for release in releases]
    holder = next((each for each in every if column in stored_tensors(each)), first)
    key, name = (tensor := float_tensor(holder, column)).key, tensor.column
    are_comparable = all(first.is_comparable(each, name) for each in others)
    if are_comparable and others and not _have_equal_images(sources):
        result = compare_images(dict(zip(names, sources, strict=True)), key)
    elif (shared := SharedImages(sources)).are_most:
        result = compare_encoders(shared, names, column)
        if are_comparable and others:
            same = "The sets have the same images and the same encoder."
            result = result.model_copy(update={"verdict": same, "best": None})
    else:
        raise _refusal(refs, sources, name)
    if html:
        from latentry.comparison.page import MAP_ROWS, comparison_page  # Matplotlib is slow to load

        mapped = sources if result.distances else []
        page = comparison_page(result, [sampled_vectors(each, key, MAP_ROWS) for each in mapped])
        html.parent.mkdir(parents=True, exist_ok=True)
        html.write_bytes(page)
    return result


def _names(releases: Sequence[Release]) -> list[str]:
    """Number the releases that have the same name and version, as those of two stores may."""
    refs = [release.metadata.ref for release in releases]
    return [f"{ref} #{n}" if refs.count(ref) > 1 else ref for n, ref in enumerate(refs, 1)]


def _have_equal_images(sources: Sequence[IndexedRows]) -> bool:
    first, *others = (source.table["image"].unique() for source in sources)
    if first.null_count:  # saved data does not record its images
        return False
    return all(len(each) == len(first) and positions_in(each, first).min() >= 0 for each in others)


def _refusal(refs: Sequence[AnyPath], sources: Sequence[IndexedRows], column: str) -> SpecError:
    """Name a release that has neither the images nor the encoder of the first."""
    first = sources[0].release.metadata
    for ref, source in zip(refs[1:], sources[1:], strict=True):
        other, shared = source.release.metadata, SharedImages([sources[0], source])
        if first.is_comparable(other, column) or shared.are_most:
            continue
        fix = "To score them, save both with the same column id and the same labels."
        if first.lineage.key and other.lineage.key:
            fix = f"For distances, encode the images of {ref} with --encoder {refs[0]}."
        return SpecError(
            f"The latents of {refs[0]} and {ref} are not comparable, because "
            f"{_difference(first, other, column)}. Nor can their encoders be scored, because they "
            f"share too few images: {shared.count:,}. {fix}"
        )
    return SpecError(
        "These sets have neither one encoder nor most of their images in common. Compare encoders "
        "on the same images, and then sets of images under the same encoder."
    )


def _difference(first: ReleaseMetadata, other: ReleaseMetadata, column: str) -> str:
    if unknown := [each.ref for each in (first, other) if column not in each.latent_columns]:
        return f"{unknown[0]} records no checkpoint for {column}"
    ours, theirs = (each.latent_columns[column] for each in (first, other))
    if ours.checkpoint.digest != theirs.checkpoint.digest:
        return "their checkpoints differ"
    if first.lineage.key and other.lineage.key:
        differing = differences(first.lineage.key.settings, other.lineage.key.settings)
        return f"they differ in {some([name for name in differing if name != 'checkpoint'])}"
    if ours.images or theirs.images:
        return "one was made or changed outside Latentry, in a way that is not recorded"
    types = (repr(each.record_schema.columns[column]) for each in (first, other))
    return f"their types differ: {' and '.join(types)}"
