"""Fingerprint a loader's records, to tell whether a change keeps them.

All of it works without numpy, which a PyTorch environment may lack.
"""
