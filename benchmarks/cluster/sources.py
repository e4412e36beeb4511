"""Sources whose true rates are known, and a storage server with a fixed total bandwidth."""

import http.client
import http.server
import itertools
import threading
import time

RATES = (400, 250)
BLOB_BYTES = 64_000
BANDWIDTH_BYTES_PER_SECOND = 16e6
# With this, one reader gets about 40% of the bandwidth.
LATENCY_SECONDS = 0.005


def known(rank):
    """Rank 0 is even. Rank 1 starts a second late, and then delivers in bursts of 25."""
    burst = (1, 25)[rank]
    began = time.perf_counter() + rank
    for number in itertools.count(burst, burst):
        time.sleep(max(began + number / RATES[rank] - time.perf_counter(), 0))
        yield from range(burst)


def stored(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    while True:
        connection.request("GET", "/blob")
        yield connection.getresponse().read()


class _Storage(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    lock, free_at = threading.Lock(), 0.0

    def do_GET(self):
        with self.lock:
            start = max(_Storage.free_at, time.perf_counter())
            done = _Storage.free_at = start + BLOB_BYTES / BANDWIDTH_BYTES_PER_SECOND
        time.sleep(max(done + LATENCY_SECONDS - time.perf_counter(), 0))
        self.send_response(200)
        self.send_header("Content-Length", str(BLOB_BYTES))
        self.end_headers()
        self.wfile.write(bytes(BLOB_BYTES))

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Storage)
    server.handle_error = lambda *_: None  # every trial ends by hanging up
    print(server.server_port, flush=True)
    server.serve_forever()
