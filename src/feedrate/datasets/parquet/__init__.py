"""Parquet files, with Hive partition folders."""
