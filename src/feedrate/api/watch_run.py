"""From the loaders that were watched to a run."""

from collections.abc import Callable
from dataclasses import replace

from feedrate.diagnosis.watched import diagnosis_of
from feedrate.jobs import track_roles
from feedrate.jobs.track import Track
from feedrate.jobs.track_result import result_of
from feedrate.model.diagnosis import Diagnosis
from feedrate.model.run import Run
from feedrate.runners.machine import describe_machine
from feedrate.runners.resources import Usage


def run_of(
    command: list[str],
    started: str,
    tracks: list[Track],
    usage_of: Callable[[int], Usage],
    notes: list[str],
) -> Run:
    """The main loader's result comes first."""
    main = track_roles.main_track(tracks)
    results = {
        track: result_of(track, name, usage_of(track.facts.pid))
        for track, name in zip(tracks, track_roles.names(tracks), strict=True)
    }
    machine = describe_machine(None)
    diagnosis = Diagnosis(verdict="unknown", stall_share=None)
    ordered = []
    if main is not None:
        machine = replace(machine, versions=machine.versions | main.facts.versions)
        first = results.pop(main)
        assert first.loop is not None
        ordered = [replace(first, loop=replace(first.loop, main=True)), *results.values()]
        diagnosis = diagnosis_of(main, first, machine)
    return Run(
        command=command,
        started=started,
        machine=machine,
        results=ordered,
        diagnosis=replace(diagnosis, notes=[*notes, *diagnosis.notes]),
    )
