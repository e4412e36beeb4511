"""The real Petastorm."""
