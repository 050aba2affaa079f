"""Invoices with words, boxes and tags, from the Parquet file of a Hugging Face dataset.

`latentry.save` takes the `datasets.Dataset` itself, or its Arrow table, in just the same way.
"""

import json

import pyarrow as pa
import pyarrow.parquet as pq

import latentry

# Stands in for `dataset.to_parquet("invoices.parquet")`, which keeps class names in the metadata.
tags = {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["O", "B-TOTAL", "I-TOTAL"]}}
table = pa.table(
    {
        "id": ["0001", "0002"],
        "words": [["Total", "12,50", "€"], []],
        "bboxes": [[[10, 700, 60, 712], [70, 700, 110, 712], [114, 700, 122, 712]], []],
        "ner_tags": [[0, 1, 2], []],
        "image_path": ["scans/0001.png", "scans/0002.png"],
    },
    metadata={"huggingface": json.dumps({"info": {"features": {"ner_tags": tags}}})},
)
pq.write_table(table, "invoices.parquet")

saved = latentry.save("invoices.parquet", name="invoices")
print(saved.schema)
print(saved["train"].get("0001"))
