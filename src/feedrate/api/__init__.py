"""One library function per command: arguments in, a Run out."""
