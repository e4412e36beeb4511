"""Cap the thread pools of the numerical libraries in this process."""

import sys

import threadpoolctl

SETTING = "library_threads"


def cap_thread_pools(threads: int) -> None:
    threadpoolctl.threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(threads)


def code(threads: int) -> str:
    """What `cap_thread_pools` does, for the libraries that this process has loaded."""
    calls = {"torch": "torch.set_num_threads({})", "cv2": "cv2.setNumThreads({})"}
    lines = [call for module, call in calls.items() if module in sys.modules]
    return "; ".join(["threadpoolctl.threadpool_limits({})", *lines]).replace("{}", str(threads))
