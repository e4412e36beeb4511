"""Fingerprint a loader's records, to tell whether a change keeps them."""
