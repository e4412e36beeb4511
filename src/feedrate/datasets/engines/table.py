"""The engines, by name and format."""

import msgspec

from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.datasets.engines.engine import Engine
from feedrate.datasets.engines.native import Native
from feedrate.datasets.engines.petastorm import Petastorm
from feedrate.datasets.engines.tf_data import FedTFData, TFData
from feedrate.datasets.engines.tf_queue import FedTFQueue, TFQueue
from feedrate.datasets.engines.torch import Torch

_ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Native, FedTFData, FedTFQueue, Torch, Petastorm)
}
# TensorFlow reads this format itself, and so has other settings for it.
_FOR_TFRECORD: dict[str, type[Engine]] = {engine.name: engine for engine in (TFData, TFQueue)}


def engine_type(settings: Settings, format_name: str) -> type[Engine]:
    name = settings.get("engine", Native.name)
    if not isinstance(name, str) or name not in _ENGINES:
        raise UsageError(f"There is no engine {name!r}. The engines are: {', '.join(_ENGINES)}.")
    return (_FOR_TFRECORD.get(name) if format_name == "tfrecord" else None) or _ENGINES[name]


def engine_for(settings: Settings, format_name: str) -> Engine:
    """Passes over the settings that only other engines have."""
    kind = engine_type(settings, format_name)
    own = {name: value for name, value in settings.items() if name in kind.__struct_fields__}
    try:
        return msgspec.convert(own, kind)
    except msgspec.ValidationError as error:
        raise UsageError(_explained(kind, own, error)) from None


def _explained(kind: type[Engine], own: Settings, error: Exception) -> str:
    for field in msgspec.inspect.type_info(kind).fields:  # type: ignore[attr-defined]
        if f"`$.{field.name}`" in str(error):
            rule = " or ".join(map(_rule, getattr(field.type, "types", [field.type])))
            return f"For {kind.name}, {field.name} must be {rule}, not {own[field.name]!r}."
    return f"Bad setting for {kind.name}: {error}."


def _rule(kind: msgspec.inspect.Type) -> str:
    if isinstance(kind, msgspec.inspect.LiteralType):
        return " or ".join(map(str, kind.values))
    if isinstance(kind, msgspec.inspect.IntType):
        bounds = f"of at least {kind.ge}" if kind.le is None else f"from {kind.ge} to {kind.le}"
        return f"a whole number {bounds}"
    return "True or False" if isinstance(kind, msgspec.inspect.BoolType) else "None"
