"""`latentry.compare`: decide what can be said of some releases, and measure it."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from latentry.comparison.other_images import compare_images, sampled_vectors
from latentry.comparison.same_images import SharedImages, compare_encoders
from latentry.dataset.index import IndexedRows
from latentry.dataset.latents import Latents
from latentry.dataset.tensors import float_tensor
from latentry.errors import SpecError
from latentry.project.file import AnyPath, find_store
from latentry.schemas.comparison import SetComparison
from latentry.schemas.release import ReleaseMetadata
from latentry.store.references import open_for_reading
from latentry.store.releases import Release
from latentry.support.arrow_ops import positions_in
from latentry.support.messages import counted, some
from latentry.support.process_state import restoring_settings


@restoring_settings()
def compare(
    *refs: AnyPath | Latents,
    column: str | None = None,
    html: AnyPath | None = None,
    store: AnyPath | None = None,
) -> SetComparison:
    """Compare two or more releases.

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
    paths = (ref.path if isinstance(ref, Latents) else ref for ref in refs)
    releases = [open_for_reading(path, lambda: find_store(store)) for path in paths]
    return compare_releases(releases, column, Path(html) if html else None)


def compare_releases(
    releases: Sequence[Release], column: str | None, html: Path | None
) -> SetComparison:
    if len(releases) < 2:
        raise SpecError("Name two or more releases to compare.")
    if html and html.suffix not in (".html", ".htm"):  # so that a slip overwrites no data
        raise SpecError(f"The page needs the name of an .html file, not {html}.")
    sources, names = list(map(IndexedRows, releases)), _names(releases)
    first, *others = (release.metadata for release in releases)
    key, name = (tensor := float_tensor(first, column)).key, tensor.column
    odd = next((each for each in others if not first.is_comparable(each, name)), None)
    know_images = not any(source.table["image"].null_count for source in sources)
    if not odd and not (know_images and _have_equal_images(sources)):
        result = compare_images(dict(zip(names, sources, strict=True)), key)
    else:
        shared = SharedImages(sources) if know_images else None
        if odd and (not shared or 2 * shared.count < min(map(_distinct_images, sources))):
            raise _refusal(first, odd, name, shared)
        assert shared
        result = compare_encoders(shared, names, column)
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


def _distinct_images(source: IndexedRows) -> int:
    return len(source.table["image"].unique())


def _have_equal_images(sources: Sequence[IndexedRows]) -> bool:
    first, *others = (source.table["image"].unique() for source in sources)
    return all(len(each) == len(first) and positions_in(each, first).min() >= 0 for each in others)


def _refusal(
    first: ReleaseMetadata, odd: ReleaseMetadata, column: str, shared: SharedImages | None
) -> SpecError:
    if unknown := [each.ref for each in (first, odd) if column not in each.latent_columns]:
        return SpecError(
            f"No checkpoint is recorded for {column} in {some(unknown)}, so nothing shows that the "
            "latents are comparable. Save them with checkpoint=."
        )
    cause = "their checkpoints or settings differ"
    if first.lineage.key and odd.lineage.key:
        ours, theirs = first.lineage.key.settings, odd.lineage.key.settings
        differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        if first.lineage.key.checkpoint.digest == odd.lineage.key.checkpoint.digest:
            differing = [name for name in differing if name != "checkpoint"]  # only in its name
        cause = f"they differ in {some(differing)}"
    images = "saved data does not record its images"
    if shared:
        images = f"the sets share {counted(shared.count, 'image')}, byte for byte, which is too few"
    fix = f"Encode the images of {odd.name} with --encoder {first.ref}."
    return SpecError(
        f"The latents of {first.ref} and {odd.ref} are not comparable, because {cause}. Nor can "
        f"their encoders be scored, because {images}. "
        + (fix if first.lineage.key else "Make both with the same checkpoint.")
    )
