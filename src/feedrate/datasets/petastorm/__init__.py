"""Petastorm datasets, without Petastorm, Spark or unpickling."""
