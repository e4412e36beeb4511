"""A tf.data pipeline as a tree of ops that can be read, changed and built again.

Changes are made in the pipeline's serialised graph. Setting an attribute on a stage does nothing,
and calling the public API again would trace the user's functions anew.
"""
