"""Read users' tables: CSV, TSV, JSON Lines and Parquet."""
