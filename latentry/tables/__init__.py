"""Reads users' tables: CSV and TSV as people save them, JSON Lines and Parquet."""
