"""Take readings from a thread for as long as a `with` block runs."""

import threading


class Background:
    def __enter__(self) -> None:
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _watch(self) -> None:
        """Returns once `_stop` is set."""
        raise NotImplementedError
