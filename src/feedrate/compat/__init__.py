"""Drop-ins for other tools."""
