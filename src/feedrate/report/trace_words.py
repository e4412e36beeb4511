"""What a trace comes to, in sentences for any report."""

from feedrate.model import figures
from feedrate.model.trace import Consumer, Operation, TraceSummary, Track


def waits_in(summary: TraceSummary) -> str | None:
    is_known = summary.input_op and summary.verdict == "input-bound"
    return f"It waits in {figures.line(summary.input_op or '')}." if is_known else None


def verdict(summary: TraceSummary) -> str:
    if not summary.consumers:
        return "No verdict on input."
    worst = summary.consumers[0]
    label = "Input-bound" if summary.verdict == "input-bound" else "Not input-bound"
    step = figures.duration(worst.seconds / worst.steps)
    steps = f"{worst.steps:,} step{'s' * (worst.steps != 1)} of {step}"
    share = f"{'up to ' * (len(summary.consumers) > 1)}{worst.stall_share:.1%}"
    return f"{label}: {share} of step time waits for input ({steps})."


def track_cells(track: Track, with_device: bool) -> list[str]:
    name = track.thread or track.device
    name += f", {track.device}" if track.thread and with_device else ""
    return [name, track.top[0].name if track.top else "", figures.duration(track.seconds)]


def consumer_cells(consumer: Consumer) -> list[str]:
    return [consumer.name, figures.share(consumer.stall_share), f"{consumer.steps:,}"]


def operation_cells(operation: Operation) -> list[str]:
    calls = "-" if operation.count is None else f"{operation.count:,}"
    return [operation.name, figures.duration(operation.seconds), calls]


def events(summary: TraceSummary) -> str:
    return f"{summary.events:,} timed event{'s' * (summary.events != 1)}"
