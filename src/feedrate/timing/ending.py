"""How a command's trials came to an end, so that what they had finished is never lost."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from feedrate.agent.errors import FeedrateError


@dataclass
class Ending:
    interrupted: bool = False
    # Such as damage in a file, or a bad value, that only a later trial met.
    error: FeedrateError | None = None

    @property
    def is_early(self) -> bool:
        return self.interrupted or self.error is not None

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """`runs.hand_over` raises what is caught here, once the run has been saved."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True
        except FeedrateError as error:
            self.error = error
