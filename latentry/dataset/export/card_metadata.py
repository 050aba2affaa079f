"""The YAML at the top of a dataset card, which the Hugging Face hub and `datasets` read."""

from pathlib import Path
from typing import Any

import yaml

from latentry.schemas.export import ExportManifest
from latentry.schemas.features import ClassLabel, Feature, ListOf, Nullable, Tensor, Text, children
from latentry.store.fs import Disk
from latentry.support.digests import digest_values

_POWERS = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        """Quote text such as 08, which is a number in YAML 1.2, and keep each on one line."""
        if isinstance(data, str) and not data.isidentifier():
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)


def card_metadata(manifest: ExportManifest, folder: Path) -> str:
    size = max(len(str(sum(manifest.splits.values()))) - 3, 0)
    fields: dict[str, Any] = {
        "pretty_name": " + ".join(release.name for release in manifest.releases),
        "tags": ["latentry"],
        "size_categories": ["<".join([*_POWERS[:size][-1:], "n", _POWERS[size]])],
    }
    config: dict[str, Any] = {"config_name": "default"}
    if manifest.format == "parquet":
        paths = {split: folder / f"{split}.parquet" for split in manifest.splits}
        # `datasets` keys its cache by this YAML, not by the files, and would load an older export.
        digest = digest_values(*(Disk(str(path)).digest() for path in paths.values()))
        config["description"] = f"Files with digest {digest}"
        config["data_files"] = [
            {"split": split, "path": path.name} for split, path in paths.items()
        ]
        splits = [
            {"name": split, "num_bytes": paths[split].stat().st_size, "num_examples": rows}
            for split, rows in manifest.splits.items()
        ]
        fields["dataset_info"] = {"features": _features(manifest), "splits": splits}
    else:  # without an empty list, `datasets` would guess, and load the table of ids alone
        config["data_files"], fields["viewer"] = [], False
    fields["configs"] = [config]
    return yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)


def _features(manifest: ExportManifest) -> list[dict[str, Any]]:
    features = []
    for name, feature in manifest.record_schema.columns.items():
        features.append({"name": name, **_type(feature)})
        if added := manifest.name_columns.get(name):
            features.append({"name": added, **_type(feature, as_names=True)})
    return features


def _type(feature: Feature, optional: bool = False, as_names: bool = False) -> dict[str, Any]:
    """Return the type that `arrow_data` gives a feature, as `datasets` writes it."""
    if members := children(feature):
        return {"struct": [{"name": n, **_type(item, optional)} for n, item in members.items()]}
    match feature:
        case Nullable():
            return _type(feature.item, True, as_names)
        case ListOf():
            return _list(_type(feature.item, optional, as_names))
        case Tensor():
            type_: dict[str, Any] = {"dtype": feature.dtype.replace("bfloat16", "float32")}
            for side in reversed(feature.shape):
                type_ = _list(type_) | ({"length": side} if side and not optional else {})
            return type_
        case ClassLabel() if not as_names:
            names = {str(number): name for number, name in enumerate(feature.names)}
            return {"dtype": {"class_label": {"names": names}}}
    return {"dtype": "string" if isinstance(feature, Text | ClassLabel) else "binary"}


def _list(item: dict[str, Any]) -> dict[str, Any]:
    return {"list": item.get("dtype") or item.get("struct") or item}
