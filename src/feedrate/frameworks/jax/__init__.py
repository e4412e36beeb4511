"""All that is specific to JAX."""
