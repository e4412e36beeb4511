"""Time the stages of a running Python pipeline. Standard library only, loadable by path."""
