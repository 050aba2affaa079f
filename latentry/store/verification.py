"""`latentry verify`: check every file of a release against its digest."""

import time
from collections.abc import Callable

from latentry.schemas.checkpoint import FileDigest
from latentry.store.fs.disk import FINEST_TICK_NS
from latentry.store.fs.location import Location, Stat
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.store.stamps import scan_changed_files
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


def changed_shards(store: Store, release: Release) -> list[str]:
    """Return the shards that no longer match their digests.

    A shard is read only if its size, times or ETag differ from when it last matched.
    """
    digests = _shard_digests(store, release, lambda file, _: file.digest())
    return [
        shard.name for shard in release.metadata.shards if digests.get(shard.name) != shard.digest
    ]


def trust_files(store: Store, release: Release) -> None:
    """Note the stamps of a release that was just validated, so that no run reads it again."""
    digests = {shard.name: shard.digest for shard in release.metadata.shards}
    time.sleep(FINEST_TICK_NS / 1e9)  # a file has no stamp until the clock has moved on
    _shard_digests(store, release, lambda file, _: digests[file.name])


def _shard_digests(
    store: Store, release: Release, digest: Callable[[Location, Stat], str]
) -> dict[str, str]:
    names = {shard.name for shard in release.metadata.shards}
    stats = {name: stat for name, stat in release.directory.walk() if name in names}
    return scan_changed_files(store, release.directory, stats, digest, topic="shards:")
