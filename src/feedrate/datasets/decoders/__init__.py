"""Turn the bytes of one stored value, a picture or an array, into an array."""
