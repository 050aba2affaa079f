"""`latentry verify`: check every file of a release against its digest."""

from latentry.schemas.checkpoint import FileDigest
from latentry.store.releases import Release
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
