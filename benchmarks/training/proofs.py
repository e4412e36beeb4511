"""The report of `diagnose --stop` against separate runs: as written, fixed, and with free data."""

import json
import math
from dataclasses import dataclass
from statistics import median

from cases import Case
from commands import Command, separate_run

NEAR_GAIN, FAR_GAIN = 0.1, 0.2
# The nearer bound is to hold for 11 scripts in 12.
LEAST_NEAR, LEAST_SCRIPTS = 11, 12
MOST_STALL_ERROR = 0.03
LEAST_STALL_FOR_PROOF = 0.03
MOST_SECONDS = 60
COMPUTING_ROUNDS = 3

HEADING = (
    f"{'':26}{'stall share':>17}{'gain':>25}\n"
    f"{'':8}{'script':18}{'true':>7}{'reported':>10}{'promised':>10}{'real':>8}{'error':>7}"
    f"{'report':>8}  settings"
)


@dataclass(frozen=True)
class Report:
    seconds: float
    stall_share: float | None
    proof: dict | None
    settings: dict | None


@dataclass(frozen=True)
class Truth:
    """A figure for each round. There are no gains where there is no fix to run."""

    settings: dict | None
    stall_shares: list[float]
    gains: list[float]

    @property
    def stall_share(self):
        return median(self.stall_shares)

    @property
    def gain(self):
        return median(self.gains) if self.gains else None

    def __str__(self):
        text = f"loses {', '.join(f'{share:.1%}' for share in self.stall_shares)}"
        gains = ", ".join(f"{gain:.2f}x" for gain in self.gains)
        return f"{text}; {gains} with {json.dumps(self.settings)}" if gains else text


@dataclass(frozen=True)
class Row:
    """Each check is None where it does not apply."""

    case: Case
    report: Report
    truth: Truth

    @property
    def gain_error(self):
        proof = self.report.proof
        return proof["speedup"]["value"] / self.truth.gain - 1 if proof else None

    def gain_is_within(self, bound):
        if self.report.proof:
            return abs(self.gain_error) <= bound
        is_worth_proving = self.truth.gain is not None and self.truth.gain > 1 + NEAR_GAIN
        return False if is_worth_proving else None

    def checks(self):
        report, truth = self.report, self.truth
        share, is_healthy = report.stall_share, truth.stall_share < LEAST_STALL_FOR_PROOF
        return {
            "near": self.gain_is_within(NEAR_GAIN),
            "far": self.gain_is_within(FAR_GAIN),
            "place": report.proof["measured_in"] == "training" if report.proof else None,
            "stall": share is not None and abs(share - truth.stall_share) <= MOST_STALL_ERROR,
            "quiet": report.proof is None if is_healthy else None,
            "time": None if self.case.has_long_step else report.seconds <= MOST_SECONDS,
        }

    def __str__(self):
        def cell(value, form, width, unit=""):
            return f"{'-' if value is None else format(value, form) + unit:>{width}}"

        report, truth = self.report, self.truth
        settings = json.dumps(truth.settings) if truth.settings else ""
        text = "".join(
            [
                f"{'MISSED' if False in self.checks().values() else 'met':8}{self.case.name:18}",
                cell(truth.stall_share, ".1%", 7),
                cell(report.stall_share, ".1%", 10),
                cell(report.proof and report.proof["speedup"]["value"], ".2f", 10, "x"),
                cell(truth.gain, ".2f", 8, "x"),
                cell(self.gain_error, "+.0%", 7),
                cell(report.seconds, ".0f", 8, " s"),
                f"  {settings}" if report.proof else f"  no proof{settings and '; ran '}{settings}",
            ]
        )
        return f"{text}\n{'':10}by round: {truth}" if len(truth.stall_shares) > 1 else text


TARGETS = {
    "near": f"The promised gain is within {NEAR_GAIN:.0%} of the real one",
    "far": f"The promised gain is within {FAR_GAIN:.0%}",
    "place": "The proof was measured in training",
    "stall": f"The stall share is within {100 * MOST_STALL_ERROR:.0f} points",
    "quiet": f"A script that loses under {LEAST_STALL_FOR_PROOF:.0%} gets no proof",
    "time": f"With a short step, the report comes within {MOST_SECONDS} s of the first",
}


def diagnose(case, folder):
    with Command(case, folder, "diagnose", diagnose=["--stop"]) as command:
        reported = command.wait_for_report()
        # The report that was timed is the one that is judged, whatever is saved later.
        diagnosis = command.diagnosis()
        command.wait()
    # The one that a reader meets first.
    finding = next((each for each in diagnosis["findings"] if each["proof"]), {})
    if finding and not finding["settings"]:
        raise command.error("the proven finding has no settings")
    seconds = reported - command.log().ticks[0]
    return Report(seconds, diagnosis["stall_share"], finding.get("proof"), finding.get("settings"))


def find_truth(case, options, settings=None):
    settings = settings or case.known_fix
    sides = [("fixed", [f"--settings={json.dumps(settings)}"])] if settings else []
    # As written goes in the middle, next to each of the runs that it is set against.
    sides += [("written", []), ("free", ["--free"])]
    truth = Truth(settings, [], [])
    reuse = options.reuse and not case.computes
    for number in range(options.rounds or (COMPUTING_ROUNDS if case.computes else 1)):
        seconds = {
            side: separate_run(case, options.folder, f"{side}-{number}", words, reuse)
            for side, words in sides[:: -1 if number % 2 else 1]
        }
        truth.stall_shares.append(1 - seconds["free"] / seconds["written"])
        if settings:
            truth.gains.append(seconds["written"] / seconds["fixed"])
    return truth


def check_proof(case, options):
    report = diagnose(case, options.folder)
    return Row(case, report, find_truth(case, options, report.settings))


def totals(rows, is_whole):
    """Whether each target is met, and its words."""
    for name, words in TARGETS.items():
        marks = {row.case.name: row.checks()[name] for row in rows}
        count = sum(mark is not None for mark in marks.values())
        missed = [script for script, mark in marks.items() if mark is False]
        least = count
        if name == "near":
            least = max(math.ceil(count * LEAST_NEAR / LEAST_SCRIPTS), LEAST_NEAR * is_whole)
        if least:
            text = f"{words}: {count - len(missed)} of {count}, with {least} needed"
            yield (
                count - len(missed) >= least,
                f"{text}{'; not ' * bool(missed)}{', '.join(missed)}",
            )
