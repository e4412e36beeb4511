"""Say what went wrong in a trial, in the user's terms."""

import os
import traceback

from ..errors import CaseFailedError, FeedrateError, MissingExtraError
from ..loaders.table import FRAMEWORKS
from ..messages import Failed
from .sources import UnsendableError

_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def failure(error: BaseException) -> Failed:
    if isinstance(error, ModuleNotFoundError) and error.name in FRAMEWORKS:
        error = MissingExtraError.needs(error.name, error.name)
    if isinstance(error, FeedrateError):
        return Failed(encodable(str(error)), error=type(error).__name__)
    if isinstance(error, CaseFailedError):
        return Failed(encodable(str(error)))
    if isinstance(error, UnsendableError):
        return Failed(encodable(str(error)), unsendable=True)
    return Failed(encodable(_users_traceback(error)))


def encodable(text: str) -> str:
    """Undecodable file names leave surrogates in a text, which no message can carry."""
    return text.encode(errors="backslashreplace").decode()


def _users_traceback(error: BaseException) -> str:
    """The traceback without feedrate's own frames, unless the fault lies in nothing else."""
    summary = traceback.TracebackException.from_exception(error)
    others = [
        frame
        for frame in summary.stack
        if not frame.filename.startswith((_OWN_FOLDER, "<frozen importlib"))
    ]
    if others or isinstance(error, SyntaxError):
        summary.stack = traceback.StackSummary.from_list(others)
    return "".join(summary.format()).rstrip()
