"""What every command does around its work, from the check of its options to its saved run."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.api import options, outputs
from feedrate.api.patch_file import PatchFile
from feedrate.model import patch, values
from feedrate.model.measured import NO_TRACE, UNFINISHED, Measured
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Caveat
from feedrate.model.run import Interrupted, Run, UnsavedRunError, timestamp
from feedrate.model.secrets.redaction import redact_run
from feedrate.runners.machine import describe_machine
from feedrate.timing.observer import Observer


class Invocation:
    """One call of a command's function, which begins with `Invocation(itself, locals())`."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self.started = timestamp()
        self.observer: Observer = arguments.get("_observer") or Observer()
        # The words that repeat the call, with its credentials still in them.
        self.command = ["feedrate", function.__name__]
        # The options that ask for something, by their flags.
        self.given: dict[str, Any] = {}
        training_command: list[str] = []
        for name, (parameter, option) in options.declared(function).items():
            value = arguments[name]
            if isinstance(value, values.TrainingCommand):
                training_command = ["--", *value.checked(function.__name__)]
            elif not _is_default(value, parameter):
                option.check(value)
                self._add(option, value, is_flag=parameter.kind is parameter.KEYWORD_ONLY)
        self.command += training_command
        self.args: dict[str, Any] = dict(self.given.get("--arg", {}))
        self.process = values.process(self.given.get("--python"), self.given.get("--env"))
        # Where to save, once `check_outputs` has allowed it.
        self.output: OutputPath | None = None
        self.trace: OutputPath | None = None
        self.patch = PatchFile(None)

    def _add(self, option: options.Option, value: Any, is_flag: bool) -> None:
        for text in [] if value is None else option.form.write(value):
            if not is_flag:
                self.command.append(text)
                continue
            self.given[option.flag] = value
            if option.is_saved:
                is_switch = option.form is options.SWITCH
                self.command += [option.flag] if is_switch else [option.flag, text]

    def refuse(self, flags: Iterable[str], message: str) -> None:
        """The message follows the first of these flags that was given."""
        for flag in flags:
            if flag in self.given:
                raise UsageError(f"{flag} {message}")

    def check_outputs(self, inputs: Iterable[str] = ()) -> None:
        """Before any work. `inputs` are the files that the command reads."""
        output, trace = self.given.get("--output"), self.given.get("--trace")
        inputs, force = list(inputs), "--force" in self.given
        self.output, self.trace = outputs.checked(inputs, output, trace, force)
        if (path := self.given.get("--patch")) is not None:
            outputs.refuse_one_file_for_two({"-o": output, "--trace": trace, "--patch": path})
            self.patch = PatchFile(outputs.checked_one(inputs, path, patch.KIND, force))

    def checkpoint(self, so_far: Measured) -> None:
        outputs.checkpoint(self._run_of(so_far), self.output)

    def finish(self, measured: Measured) -> Run:
        run = self.patch.save(measured.patch, self._run_of(measured))
        return hand_over(run, self.output, measured.ending.error, self.patch.failure)

    def _run_of(self, measured: Measured) -> Run:
        return Run(
            command=self.command,
            started=self.started,
            interrupted=measured.ending.interrupted,
            machine=describe_machine(measured.ready),
            results=measured.results,
            dataset=measured.dataset,
            diagnosis=measured.diagnosis,
            comparisons=measured.comparisons or None,
            trace=measured.trace,
            cluster=measured.cluster,
        )


def _is_default(value: object, parameter: inspect.Parameter) -> bool:
    """A source may be an array, which `==` would compare element by element."""
    is_plain = value is None or isinstance(value, str | int | float)
    return is_plain and value == parameter.default


def hand_over(
    run: Run,
    output: OutputPath | None,
    error: FeedrateError | None = None,
    patch_failure: str | None = None,
) -> Run:
    """Take the credentials out of the run, save it, and pass on what ended it early.

    After an error, a run without any rate is not worth the file that it would replace.
    """
    if error and not any(result.items_per_second for result in run.results or ()):
        raise error
    run = _unfinished(run, error) if error else run
    try:
        run, failure = _saved(run, output)
    except KeyboardInterrupt:
        run, failure = _saved(replace(run, interrupted=True), output)
    notes = run.results[0].warnings if run.results else []
    problems = [each.message for each in notes if each.code in (NO_TRACE, UNFINISHED)]
    problems += filter(None, [failure, patch_failure])
    if problems:
        raise UnsavedRunError("\n".join(problems), run) from error
    if run.interrupted:
        raise Interrupted(run)
    return run


def _saved(run: Run, output: OutputPath | None) -> tuple[Run, str | None]:
    """The run without credentials, and why it could not be saved."""
    run = redact_run(run, os.environ)
    try:
        if output is not None:
            outputs.save(run, output)
    except UsageError as error:
        return run, str(error)
    return run, None


def _unfinished(run: Run, error: FeedrateError) -> Run:
    first, *others = run.results or []
    warning = Caveat(UNFINISHED, f"An error ended the command early: {error}")
    return replace(run, results=[replace(first, warnings=[warning, *first.warnings]), *others])
