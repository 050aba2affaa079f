"""Copies and wrong labels, against imagededup and cleanlab. Needs LATENTRY_TEST_DATA."""

import logging
import os
import time
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

import numpy as np

import latentry
from benchmarks import runs
from benchmarks.planting import plant_copies, wrong_labels

ENCODERS = {"ResNet-18": "hf:timm/resnet18.a1_in1k", "DINOv2-small": "hf:facebook/dinov2-small"}
FIRST = 72


def cleaning(folder: Path, photos: Path, repeats: int) -> None:
    """Run once. Our time is that of all validation, and the peers leave out their imports."""
    from imagededup.methods import PHash

    data, store = Path(os.environ["LATENTRY_TEST_DATA"]), folder / ".latentry"
    planted = set(map(frozenset, plant_copies(data, root := folder / "photos")))

    def show(tool: str, seconds: float, groups: Iterable[Iterable[str]]) -> None:
        pairs = {frozenset(pair) for group in groups for pair in combinations(group, 2)}
        found = f"{len(pairs & planted)} of {len(planted)}, and {len(pairs - planted)} other pairs"
        print(f"  {tool:34}{seconds:7.1f} s  {found}", flush=True)

    for number, (title, encoder) in enumerate(ENCODERS.items()):
        command = f"encode photos --name copies{number} --encoder {encoder}"
        seconds = runs.with_stage_times(folder, command)[2]["validation_report"]
        latents = latentry.load(f"copies{number}", store=store)
        show(title, seconds, (flag.ids for flag in latents.report.lists["near_duplicates"]))
        started = time.perf_counter()
        show(f"imagededup's rule on {title}", *_by_cosine(latents.in_order(), started))

        options = {"encoder": encoder, "store": store, "quiet": True}
        clean = latentry.encode(data / "imagenette", name=f"clean{number}", **options).report
        print(f"    the clean set: {len(clean.flagged())} to drop, warnings: {clean.cautions}")
        options |= {"metadata": data / "noisy_imagenette.csv", "label_column": "noisy_labels_5"}
        noisy = latentry.encode(data / "imagenette", name=f"noisy{number}", **options)
        ours = [flag.ids[0] for flag in noisy.report.lists["label_conflicts"]]
        for tool, ranked in (("Latentry", ours), ("cleanlab", _by_cleanlab(noisy.in_order()))):
            found = len((wrong := wrong_labels(data)) & set(ranked[:FIRST]))
            print(
                f"    {tool}: {found} of {len(wrong)} wrong labels in the first {FIRST}", flush=True
            )

    started = time.perf_counter()
    matches = PHash(verbose=False).find_duplicates(root, recursive=True)
    pairs = [(path, other) for path, others in matches.items() for other in others]
    show("imagededup, PHash", time.perf_counter() - started, pairs)


def _by_cosine(rows: dict[str, np.ndarray], started: float) -> tuple[float, list[tuple[str, str]]]:
    """Its CNN method with its default threshold, given our latents in place of MobileNet's."""
    from imagededup.methods import CNN

    method = CNN.__new__(CNN)  # the constructor downloads MobileNet
    method.verbose, method.logger = False, logging.getLogger("imagededup")
    matches = method.find_duplicates(
        encoding_map=dict(zip(rows["id"], rows["latent"], strict=True))
    )
    pairs = [(str(id_), str(other)) for id_, others in matches.items() for other in others]
    return time.perf_counter() - started, pairs


def _by_cleanlab(rows: dict[str, np.ndarray]) -> list[str]:
    """Rank all labels by cleanlab's score, from a cross-validated logistic regression."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    vectors = normalize(rows["latent"] - rows["latent"].mean(0))
    model = LogisticRegression(C=10, max_iter=500)
    predicted = cross_val_predict(model, vectors, rows["label"], method="predict_proba")
    return rows["id"][np.argsort(get_label_quality_scores(rows["label"], predicted))].tolist()
