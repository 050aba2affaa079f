"""What a dry run returns."""

from latentry.schemas.base import Model
from latentry.schemas.settings import SettingChanges, describe_changes
from latentry.support.messages import byte_size, format_facts, printable


class Forecast(Model):
    """What a run would do for one set. The fields are the keys of `--dry-run --json`."""

    name: str
    version: str
    up_to_date: bool
    reasons: list[str]
    changed_settings: SettingChanges
    images: int
    decode: int
    encode: int
    rejected: int
    unchecked: int  # new images that were not decoded, and so may be rejected too
    encode_texts: int
    bytes: dict[str, int]

    @property
    def title(self) -> str:
        ref = f"{self.name}@{self.version}"
        return f"{ref} is up to date" if self.up_to_date else f"Would release {ref}"

    def __str__(self) -> str:
        sizes = [f"{byte_size(size)} {kind}" for kind, size in self.bytes.items() if size]
        work = f"{self.decode:,} to decode, {self.encode:,} to encode"
        rejected = f", {self.rejected:,} rejected" if self.rejected else ""
        facts = {
            "because": "\n".join(self.reasons),
            "settings": "\n".join(describe_changes(self.changed_settings)),
            "images": f"{self.images:,}: {work}{rejected}",
            "not tried": self.unchecked and f"{self.unchecked:,} images, which may be unreadable",
            "captions": self.encode_texts and f"{self.encode_texts:,} to encode",
            "disk": sizes and f"about {', '.join(sizes)}",
        }
        return printable("\n".join(format_facts(self.title, facts.items())))
