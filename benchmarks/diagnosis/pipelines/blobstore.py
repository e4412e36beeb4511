"""An object store on 127.0.0.1 that answers late, in a process that ends with its parent."""

import functools
import http.client
import http.server
import random
import subprocess
import sys
import threading
import time

LATENCY_SECONDS = 0.008
BLOB_BYTES = 3072


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(LATENCY_SECONDS)
        self.send_response(200)
        self.send_header("Content-Length", str(BLOB_BYTES))
        self.end_headers()
        self.wfile.write(random.Random(self.path).randbytes(BLOB_BYTES))

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256


@functools.cache
def _started():
    command = [sys.executable, "-I", "-S", __file__]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    return server, int(server.stdout.readline())


class Client:
    def __init__(self):
        _, self.port = _started()

    def get(self, key):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", f"/{key}")
            return connection.getresponse().read()
        finally:
            connection.close()


if __name__ == "__main__":
    with Server(("127.0.0.1", 0), Handler) as store:
        print(store.server_port, flush=True)
        threading.Thread(target=store.serve_forever, daemon=True).start()
        sys.stdin.read()
