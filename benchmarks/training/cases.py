"""The training commands, each with a fix that is known to help it."""

import sys
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent / "scripts"
# torchrun's own store listens on every interface, so the ranks get a network of their own.
OWN_NETWORK = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
# So that what is in /dev/shm is this job's alone.
OWN_SHM = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$@"', "sh")
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")


@dataclass(frozen=True)
class Case:
    name: str
    # A file in scripts/, and its own options.
    script: str
    # Run where feedrate proves nothing, to see whether there was a gain to find.
    known_fix: dict | None = None
    # Its speed follows the cores', so it runs alone, and for more rounds.
    computes: bool = False
    has_long_step: bool = False
    # What goes before feedrate's command, and between Python and the script.
    prefix: tuple = ()
    launcher: tuple = ()
    # A kind for `feedrate generate`.
    data: str | None = None

    def command(self, folder):
        file, *options = self.script.split()
        data = [f"--data={folder / self.data}"] if self.data else []
        return [sys.executable, *self.launcher, str(SCRIPTS / file), *options, *data]


WORKERS = {"num_workers": 2}
PERSISTENT = {"persistent_workers": True}
PLAIN = Case("plain", "plain.py --records=320", WORKERS | PERSISTENT)
SHORT_EPOCHS = Case("short_epochs", "short_epochs.py", PERSISTENT)
KERAS = Case(
    "keras", "keras_fit.py", {"map[0].batch_first": "reuse"}, computes=True, data="sparse-tfrecord"
)

# The slowest comes first, so that it does not end up running alone.
PROOFS = [
    Case(
        "long_step", "plain.py --read-ms=170 --step-ms=1000 --width=16", WORKERS, has_long_step=True
    ),
    PLAIN,
    Case("device", "queued_device.py", {"num_workers": 3}),
    Case("device_busy", "queued_device.py --read-ms=4.5 --step-ms=23 --log-every=24", WORKERS),
    Case("accumulation", "accumulation.py", {"prefetch_factor": 8}),
    Case("cold_storage", "cold_storage.py", {"num_workers": 3}),
    Case("zipped", "zipped.py", WORKERS),
    Case("alternating", "alternating.py", {"num_workers": 1}),
    Case("slow_validation", "slow_validation.py", {"num_workers": 4} | PERSISTENT),
    Case("statistics_first", "statistics_first.py"),
    SHORT_EPOCHS,
    Case("two_ranks", "two_ranks.py", WORKERS, prefix=OWN_NETWORK, launcher=TORCHRUN),
    Case("grain", "grain_reads.py", {"num_threads": 4}),
    Case("generator", "own_loader.py --kind=generator", {"prefetch": 2}),
    Case("iterable", "own_loader.py --kind=class", {"prefetch": 2}),
    Case("healthy", "plain.py --read-ms=5 --step-ms=65 --workers=2"),
    KERAS,
    Case("cpu_model", "cpu_model.py", {"num_workers": 1}, computes=True),
]

# A cycle of each is an epoch, which is when adopted settings take effect.
ADOPTIONS = [PLAIN, SHORT_EPOCHS, KERAS]

# Ten milliseconds an item, nearly all of it sleep: 0.5% is 50 us.
STEADY = Case("steady", "plain.py --batch=1 --read-ms=4 --step-ms=6")

# Its batches are large enough for a few that are kept to show beside PyTorch's own memory.
BATCH_BYTES = 8_000_000
LARGE_BATCHES = Case(
    "large_batches",
    f"plain.py --batch=4 --width={BATCH_BYTES // (4 * 4)} --read-ms=18 --step-ms=35 --workers=1",
    prefix=OWN_SHM,
)
