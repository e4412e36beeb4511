"""The runtime benchmarks: `transfer`, `cores` and `micro`."""
