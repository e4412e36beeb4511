"""Time the stages of a running Python pipeline. Standard library only, loadable by path.

    from .session import COUNTING, OFF, TIMING, Probe

    probe = Probe()                  # installs the hooks; one at a time in a process
    probe.enter("train")             # this thread now works for the loader of that name
    item = next(iterator)            # the same around `iter(loader)`
    probe.leave(items=1, records=32) # from the function that entered; no arguments for no item
    probe.switch(TIMING)             # from any thread; workers that are running follow
    probe.switch(OFF)
    raw = probe.collect("train")     # all windows so far, as a plain dict of bounded size
    probe.close()                    # undoes every patch

Threads and `multiprocessing` processes that start between `enter` and `leave` belong to that
loader, under fork, spawn and forkserver. Where calls nest, the outermost counts. A `TIMING` window
samples stages and lines together; a `COUNTING` window, which is optional and slows Python code,
adds calls, output sizes and shuffle buffers. No method raises. `source.made_at(loader)` is the
user's line that made a DataLoader or a Grain node while the probe was installed.

`evidence.to_profile(raw, kind)` turns `raw` into a `Profile`, in any process.
"""
