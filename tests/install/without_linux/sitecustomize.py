"""With this folder on PYTHONPATH, every Python process lacks what macOS lacks.

Other libraries keep the platform's name and its /proc, since their Linux builds need both.
"""

import errno
import importlib.util
import os
import resource
import sys
import time
import types

import psutil

_FEEDRATE = os.path.dirname(importlib.util.find_spec("feedrate").origin) + os.sep
_CHOOSES_SPAWN = os.path.join("multiprocessing", "context.py")
_FOLDERS = ("/proc", "/sys", "/dev/shm")
_FUNCTIONS = ("prctl", "unshare", "dladdr1", "sched_getcpu", "mallopt", "malloc_trim")
_MISSING = {
    os: "sched_getaffinity sched_setaffinity sched_getscheduler sched_setscheduler posix_fadvise "
    "posix_fallocate fdatasync memfd_create eventfd pidfd_open pipe2 unshare O_DIRECT O_TMPFILE",
    resource: "RUSAGE_THREAD prlimit",
    time: "pthread_getcpuclockid CLOCK_BOOTTIME",
    psutil.Process: "io_counters cpu_affinity cpu_num ionice memory_maps rlimit",
}


def _feedrate_asks():
    """Itself, or through the standard library."""
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(_FEEDRATE):
        if "site-packages" in frame.f_code.co_filename:
            return False
        frame = frame.f_back
    return frame is not None


def _is_below(path, folders):
    is_path = isinstance(path, str | bytes | os.PathLike)
    return is_path and f"{os.fsdecode(path)}/".startswith(tuple(f"{each}/" for each in folders))


def _audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        if _is_below(arguments[0], _FOLDERS) and _feedrate_asks():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] in _FUNCTIONS and _feedrate_asks():
        raise AttributeError(f"dlsym({arguments[1]}): symbol not found")


class _System(types.ModuleType):
    @property
    def platform(self):
        asker = sys._getframe(1).f_code.co_filename
        return (
            "darwin" if asker.startswith(_FEEDRATE) or asker.endswith(_CHOOSES_SPAWN) else "linux"
        )


def _statvfs(path, real=os.statvfs):
    return real("" if _is_below(path, _FOLDERS) else path)


def _isdir(path, real=os.path.isdir):
    return real(path) and not (_is_below(path, _FOLDERS) and _feedrate_asks())


def _confstr(name, real=os.confstr):
    if str(name).startswith("CS_GNU") and _feedrate_asks():
        raise ValueError("unrecognized configuration name")
    return real(name)


def _memory_full_info(process):
    """It has no PSS, and only root may ask about another process."""
    if process.pid != os.getpid():
        raise psutil.AccessDenied(process.pid)
    return process.memory_info()


def _cpu_times(process, real=psutil.Process.cpu_times):
    return real(process)._replace(children_user=0.0, children_system=0.0)


for owner, names in _MISSING.items():
    for name in set(names.split()) & set(vars(owner)):
        delattr(owner, name)
os.statvfs, os.path.isdir, os.confstr = _statvfs, _isdir, _confstr
os.process_cpu_count = os.cpu_count
psutil.Process.memory_full_info, psutil.Process.cpu_times = _memory_full_info, _cpu_times
sys.__class__ = _System
# Python 3.15 reads a module's own entry in a loop that is hot, and passes over the property.
del vars(sys)["platform"]
sys.addaudithook(_audit)
