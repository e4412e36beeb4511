"""A user's running command: start it with the agent in it, follow its loaders, and end it."""
