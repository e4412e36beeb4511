"""All that is specific to one framework, a sub-package each."""
