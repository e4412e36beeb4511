"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.faults import MAX_RECORD_BYTES as MAX_RECORD_BYTES
from feedrate.datasets.faults import MAX_EXPANSION_RATIO as MAX_EXPANSION_RATIO
from feedrate.datasets.faults import EXPANSION_FREE_BYTES as EXPANSION_FREE_BYTES
from feedrate.datasets.faults import PARQUET_FREE_BYTES as PARQUET_FREE_BYTES
from feedrate.datasets.faults import MAX_SCHEMA_BYTES as MAX_SCHEMA_BYTES
from feedrate.datasets.faults import MAX_SCHEMA_DEPTH as MAX_SCHEMA_DEPTH
from feedrate.datasets.faults import MAX_FIELDS as MAX_FIELDS
from feedrate.datasets.faults import MAX_SHARDS as MAX_SHARDS
from feedrate.datasets.faults import check_record_size as check_record_size
from feedrate.datasets.faults import check_expansion as check_expansion
from feedrate.datasets.faults import check_field_count as check_field_count
__all__ = ['MAX_RECORD_BYTES', 'MAX_EXPANSION_RATIO', 'EXPANSION_FREE_BYTES', 'PARQUET_FREE_BYTES', 'MAX_SCHEMA_BYTES', 'MAX_SCHEMA_DEPTH', 'MAX_FIELDS', 'MAX_SHARDS', 'check_record_size', 'check_expansion', 'check_field_count']
