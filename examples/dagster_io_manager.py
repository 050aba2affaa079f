"""The TFRecord IO manager in a Dagster project of your own, with a partitioned asset."""

import dagster as dg
import numpy as np

import latentry
from latentry.resources import StoreResource, TFRecordIOManager

days = dg.StaticPartitionsDefinition(["2026-01-01", "2026-01-02"])


@dg.asset(partitions_def=days, metadata={"latentry": {"notes": "From the roof sensor."}})
def readings(context: dg.AssetExecutionContext) -> dict:
    return {"day": [context.partition_key] * 3, "celsius": np.array([1.5, 2.25, 0.1])}


@dg.asset
def daily_means(readings: dict[str, latentry.Latents]) -> list:
    columns = {day: reading["train"].to_numpy() for day, reading in readings.items()}
    return [{"day": day, "mean": values["celsius"].mean()} for day, values in columns.items()]


resources = {"io_manager": TFRecordIOManager(store=StoreResource(url=".latentry"))}
defs = dg.Definitions(assets=[readings, daily_means], resources=resources)

if __name__ == "__main__":
    for day in days.get_partition_keys():
        dg.materialize([readings], partition_key=day, resources=resources)
    dg.materialize([readings, daily_means], selection=[daily_means], resources=resources)
    print(list(latentry.load("daily_means")["train"]))
