"""The version, apart, so that every layer can read it."""

VERSION = "0.1.0"
