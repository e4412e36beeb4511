"""How true the reports of `feedrate diagnose -- COMMAND` are, and what they cost the job."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import cases
import proofs
from aftermath import Check, check_adoption, check_memory, check_speed
from commands import RunError, generate


def show_truth(case, options):
    return f"{'':8}{case.name:18}{proofs.find_truth(case, options)}"


PARTS = {
    "proofs": [(proofs.check_proof, case) for case in cases.PROOFS],
    "after": [(check_memory, cases.LARGE_BATCHES), (check_speed, cases.STEADY)],
    "adopt": [(check_adoption, case) for case in cases.ADOPTIONS],
    # Only the separate runs, with the known fixes: for work on the scripts themselves.
    "truths": [(show_truth, case) for case in cases.PROOFS],
}


def run_all(tasks, options):
    def run(task):
        check, case = task
        try:
            outcome = check(case, options)
        except RunError as error:
            outcome = Check(False, f"{case.name}, {error}")
        print(f"{outcome}\n", end="", flush=True)
        return outcome

    alone = [(check, case) for check, case in tasks if case.computes or check is check_speed]
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(run, [task for task in tasks if task not in alone]))
    return outcomes + [run(task) for task in alone]


def is_met(tasks, options):
    options.folder.mkdir(parents=True, exist_ok=True)
    for kind in {case.data for _, case in tasks if case.data}:
        generate(kind, options.folder)
    if any(check is proofs.check_proof for check, _ in tasks):
        print(proofs.HEADING, flush=True)
    outcomes = run_all(tasks, options)
    rows = [outcome for outcome in outcomes if isinstance(outcome, proofs.Row)]
    checks = [Check(*total) for total in proofs.totals(rows, len(rows) == len(cases.PROOFS))]
    checks += [outcome for outcome in outcomes if isinstance(outcome, Check)]
    if rows:
        print("", *checks, sep="\n")
    return all(check.is_met for check in checks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="scripts, or patterns such as 'device*'")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=["proofs", "after", "adopt"])
    parser.add_argument("--folder", type=Path, help="keep the runs and their output here")
    parser.add_argument("--reuse", action="store_true", help="its truths of scripts that sleep")
    parser.add_argument("--jobs", type=int, default=3, help="scripts that sleep to run at once")
    parser.add_argument("--rounds", type=int, help="for a truth: 1, or 3 if the script computes")
    options = parser.parse_args()
    if options.reuse and not options.folder:
        parser.error("--reuse takes the truths from --folder. Give that too.")
    if options.jobs < 1 or (options.rounds is not None and options.rounds < 1):
        parser.error("--jobs and --rounds take 1 or more.")
    tasks = [task for part in PARTS if part in options.only for task in PARTS[part]]
    names = dict.fromkeys(case.name for _, case in tasks)
    for pattern in options.names:
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"No script matches {pattern}. There are: {' '.join(names)}")
    patterns = options.names or ["*"]
    tasks = [task for task in tasks if any(fnmatch(task[1].name, each) for each in patterns)]
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = (options.folder or Path(scratch)).resolve()
        return 0 if is_met(tasks, options) else 1


if __name__ == "__main__":
    sys.exit(main())
