"""How work scales over cores."""
