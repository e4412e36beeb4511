"""The rules by which Perfetto imports a JSON trace. It drops or misplaces what breaks them."""

import gzip
import json
from collections import defaultdict


def opened(path):
    """The file's events, once they are known to keep the rules."""
    content = path.read_bytes()
    text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode()
    events = json.loads(text, parse_constant=_refuse)["traceEvents"]
    processes = {e["pid"] for e in events if e["name"] == "process_name"}
    threads = [(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"]
    assert len({tid for _, tid in threads} - processes) == len(threads)
    slices = defaultdict(list)
    for event in events:
        event["name"].encode()
        if event["ph"] == "X":
            assert event["pid"] in processes
            assert (event["pid"], event["tid"]) in threads
            assert event["ts"] >= 0
            assert event["dur"] >= 0
            slices[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    for timed in slices.values():
        ends = []
        for start, end in sorted(timed, key=lambda times: (times[0], -times[1])):
            ends = [each for each in ends if each > start]
            assert all(end <= each for each in ends)
            ends.append(end)
    starts = {e["id"]: e for e in events if e["ph"] == "s"}
    finishes = {e["id"]: e for e in events if e["ph"] == "f"}
    assert starts.keys() == finishes.keys()
    for number, finish in finishes.items():
        assert starts[number]["ts"] < finish["ts"]
        for tip in (starts[number], finish):
            assert any(start == tip["ts"] for start, _ in slices[tip["tid"]])
    return events


def of_phase(events, phase):
    return [event for event in events if event["ph"] == phase]


def names(events, kind):
    return [event["args"]["name"] for event in events if event["name"] == f"{kind}_name"]


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
