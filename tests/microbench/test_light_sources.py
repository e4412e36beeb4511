import subprocess
import sys

IMPORTS = """
import sys
import feedrate.microbench.cores.cores_trial
import feedrate.microbench.micro.micro_trial
import feedrate.microbench.transfer.transfer_trial
print(sorted({"numpy", "scipy", "tensorflow", "torch", "jax"} & set(sys.modules)))
"""


def test_a_source_leaves_the_first_import_of_numpy_to_the_users_code():
    done = subprocess.run(
        [sys.executable, "-c", IMPORTS], capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "[]\n", done.stderr
