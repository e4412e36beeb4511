"""Diagnose a training command by experiments on its own steps."""

from typing import Any


def diagnose_script(*arguments: Any) -> Any:
    raise NotImplementedError
