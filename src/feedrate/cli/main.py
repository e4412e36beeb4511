"""The `feedrate` command, and the one place where errors become exit codes."""

import os
import sys

from feedrate.agent.errors import FeedrateError
from feedrate.cli import shell

_NO_MEMORY = "Out of memory. Raise the limit (ulimit -v, or the container's), or ask for less."


def main() -> None:
    output = shell.install_streams()
    code = _run()
    shell.ignore_signals()
    sys.stdout.flush()
    if output.failure:
        shell.complain(f"Cannot write to standard output: {output.failure.strerror}.")
        code = shell.BAD_USAGE
    sys.exit(code)


def _run() -> int:
    try:
        shell.stop_in_order()
        # Imported here, so that Ctrl-C gives no traceback while typer loads.
        from feedrate.cli.app import app

        code = int(app(prog_name="feedrate", standalone_mode=False) or 0)
    except KeyboardInterrupt:
        code = shell.INTERRUPTED
    except Exception as error:
        if not isinstance(error.__cause__, KeyboardInterrupt):  # which click wraps
            _explain(error)
            return shell.BAD_USAGE
        code = shell.INTERRUPTED
    if code == shell.INTERRUPTED and shell.was_signalled():
        shell.complain("Interrupted.")
    return code


def _explain(error: Exception) -> None:
    if isinstance(error, FeedrateError):
        _complain(str(error))
    elif isinstance(error, MemoryError):
        shell.complain(_NO_MEMORY)
    elif isinstance(error, OSError):
        place = f": {error.filename}" if error.filename else ""
        _complain(f"{error.strerror or error}{place}")
    # The parser's errors. Their class is in click or in typer's copy of it, by version.
    elif not hasattr(error, "format_message"):
        raise error
    elif len(sys.argv) == 1:
        print(error.format_message(), file=sys.stderr)
    else:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "feedrate"
        message = error.format_message()
        if "extra argument" in message and any(map(os.path.isfile, sys.argv[-3:])):
            message += "\nIf the shell expanded a pattern such as train-{0..9}.tar, quote it."
        _complain(f"{message}\nSee: {command} --help")


def _complain(text: str) -> None:
    """An error may quote a credential, and CI keeps its logs."""
    from feedrate.model.secrets.redaction import redact_text

    shell.complain(redact_text(text, ["feedrate", *sys.argv[1:]], os.environ))
