"""What the runtime benchmarks call in each framework."""
