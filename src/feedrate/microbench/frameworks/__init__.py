"""What the runtime benchmarks need of each framework."""
