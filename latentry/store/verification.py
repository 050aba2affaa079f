"""Check the files of releases and checkpoints against their digests."""

import json
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import compress

from latentry.errors import LatentryError
from latentry.schemas.checkpoint import FileDigest
from latentry.store.caches import Cache
from latentry.store.checkpoints import C, Checkpoints
from latentry.store.file_cache import CachedFile
from latentry.store.fs.disk import FINEST_TICK_NS
from latentry.store.fs.location import Location
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.store.stamps import file_digests
from latentry.support.messages import some
from latentry.support.progress import bar
from latentry.support.threads import thread_map


def expected_files(release: Release) -> dict[str, FileDigest]:
    return {**release.metadata.files, **{shard.name: shard for shard in release.metadata.shards}}


def verify(release: Release) -> dict[str, str]:
    """Return the problem with each damaged, missing or unexpected file, by file name."""
    expected = expected_files(release)
    owners = {file.digest: name for name, file in expected.items()}

    def check(name: str) -> str | None:
        file, wanted = release.directory / name, expected[name]
        if not (stat := file.stat()):
            return "is missing"
        if (digest := file.digest()) == wanted.digest:
            return None
        if digest in owners:
            return f"has the content of {owners[digest]}"
        if stat.size != wanted.size:
            return f"has {stat.size:,} bytes instead of {wanted.size:,}"
        return "does not match its digest"

    problems: dict[str, str] = {}
    with bar("Verifying", len(expected)) as advance:
        for name, problem in zip(expected, thread_map(check, expected), strict=True):
            if problem:
                problems[name] = problem
            advance(1)
    # A glob such as *.tfrecord-* would also match these files.
    extra = [n for n in release.directory.names() if ".tfrecord" in n and n not in expected]
    return problems | dict.fromkeys(extra, "is not a shard of this release")


def changed_files(
    store: Store, release: Release, names: Collection[str] | None = None
) -> list[str]:
    """Return the files, of all or of those named, that no longer match their digests.

    A file is read only if its size, times or ETag differ from when it last matched.
    """
    stamps, expected = _stamps(release, names), expected_files(release)
    known = known_stamps(store, release)
    doubtful = [
        n for n, stamp in stamps.items() if not stamp or known.get(expected[n].digest) != stamp
    ]

    def is_changed(name: str) -> bool:
        file = release.directory / name
        return not file.is_file() or file.digest() != expected[name].digest

    changed = list(compress(doubtful, thread_map(is_changed, doubtful)))
    _note_stamps(store, release, {name: stamps[name] for name in doubtful if name not in changed})
    return changed


def intact_files(store: Store, checkpoints: Checkpoints[C], checkpoint: C) -> dict[str, Location]:
    """Return a checkpoint's files, or raise. Only those with a new stamp are hashed."""
    files = {name: file for name, file in checkpoints.files(checkpoint).items() if file.is_file()}
    checkpoints.check(checkpoint, file_digests(store, files))
    return files


def shared_damage(store: Store, release: Release, names: Collection[str]) -> str:
    """Return a sentence naming the set's other releases that share these damaged shards."""
    digests = {shard.digest for shard in release.metadata.shards if shard.name in names}
    releases, others = store.releases(release.metadata.name), []
    for version in (v for v in releases.usable() if v != release.metadata.version):
        with suppress(LatentryError):
            other = releases.get(version)
            alike = [shard.name for shard in other.metadata.shards if shard.digest in digests]
            others += [version] if changed_files(store, other, alike) else []
    return f" These versions share the damage: {some(others, 20)}." if others else ""


def damage_message(store: Store, release: Release, names: Collection[str]) -> str:
    return (
        f"{some(names)} changed after it was released.{shared_damage(store, release, names)} "
        f"Restore it, or run: latentry retract {release.metadata.ref} --reason damaged"
    )


def trust_files(store: Store, release: Release, names: Collection[str] | None = None) -> None:
    """Note the stamps of shards that are known to be intact, so that no run reads them again.

    Making or removing a hard link changes a file's stamp.
    """
    time.sleep(FINEST_TICK_NS / 1e9)  # a file has no stamp until the clock has moved on
    _note_stamps(store, release, _stamps(release, names))


def known_stamps(store: Store, release: Release) -> dict[str, str]:
    """Return the stamp that each shard had when it last matched its digest, by that digest."""
    return dict(json.loads(_stamps_file(store, release).get() or "{}"))


def _stamps(release: Release, names: Collection[str] | None) -> dict[str, str | None]:
    chosen = [name for name in expected_files(release) if names is None or name in names]
    stats = thread_map(lambda name: (release.directory / name).stat(), chosen, 16)
    return {name: stat.stamp if stat else None for name, stat in zip(chosen, stats, strict=True)}


def _stamps_file(store: Store, release: Release) -> CachedFile:
    """Return the set's cache of stamps. It serves all releases, since they may share shards."""
    return Cache.SCANS.file(store, "shards", release.metadata.name)


def _note_stamps(store: Store, release: Release, stamps: Mapping[str, str | None]) -> None:
    expected = expected_files(release)
    if new := {expected[name].digest: stamp for name, stamp in stamps.items() if stamp}:
        _stamps_file(store, release).put(json.dumps(known_stamps(store, release) | new).encode())
