"""Sample deep stacks that come and go, while every collection lets go of the GIL."""

import gc
import threading
import time

from loading import load


def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0)


def work():
    while time.monotonic() < end:
        descend(300)


module = load()
gc.callbacks.append(lambda *_: time.sleep(0))
gc.set_threshold(20)
profiler = module.Profiler()
profiler.switch(module.TIMING)
profiler.enter("threads")
end = time.monotonic() + 1.5
threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
profiler.leave()
profiler.close()
print("survived")
