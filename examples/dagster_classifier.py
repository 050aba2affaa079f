"""An asset of your own that trains a classifier on a set, and turns unsynced with each release.

In a folder whose latentry.yaml has the set `digits`: dagster dev -f dagster_classifier.py
"""

import dagster as dg
from sklearn.linear_model import LogisticRegression

import latentry
from latentry.assets import build_definitions


@dg.asset(ins={"latents": dg.AssetIn(["digits", "release"])}, group_name="models")
def classifier(context: dg.AssetExecutionContext, latents: latentry.Latents) -> LogisticRegression:
    train, test = (latents[split].to_numpy() for split in ("train", "test"))
    features, held_out = (rows["latent"].reshape(len(rows["label"]), -1) for rows in (train, test))
    model = LogisticRegression(max_iter=1000).fit(features, train["label"])
    accuracy = float(model.score(held_out, test["label"]))
    context.add_output_metadata({"latents_version": latents.version, "accuracy": accuracy})
    return model


defs = dg.Definitions.merge(
    build_definitions(), dg.Definitions(assets=[classifier], executor=dg.in_process_executor)
)
