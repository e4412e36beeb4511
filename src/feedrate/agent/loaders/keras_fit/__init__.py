"""How Keras's `fit` reads a PyDataset: in a trial, in the record check, and in the user's job."""
