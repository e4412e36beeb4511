"""The engines, by name and format."""

import msgspec
from msgspec.structs import FieldInfo, fields

from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.datasets.engines.engine import Engine
from feedrate.datasets.engines.native import Native
from feedrate.datasets.engines.petastorm import Petastorm
from feedrate.datasets.engines.tensorflow.tf_engines import FedTFData, FedTFQueue, TFData, TFQueue
from feedrate.datasets.engines.torch import Torch

# The first that has the name, and is not for another format, is taken.
_ENGINES: tuple[type[Engine], ...] = (
    Native,
    TFData,
    FedTFData,
    TFQueue,
    FedTFQueue,
    Torch,
    Petastorm,
)


def engine_for(settings: Settings, format_name: str) -> Engine:
    """Passes over the settings that only other engines have."""
    name = settings.get("engine", Native.name)
    for kind in _ENGINES:
        if kind.name == name and kind.own_format in (None, format_name):
            given = (field for field in fields(kind) if field.name in settings)
            return kind(**{f.name: _checked(kind.name, f, settings[f.name]) for f in given})
    names = ", ".join(dict.fromkeys(kind.name for kind in _ENGINES))
    raise UsageError(f"There is no engine {name!r}. The engines are: {names}.")


def _checked(engine: str, field: FieldInfo, value: object) -> object:
    try:
        return msgspec.convert(value, field.type)
    except msgspec.ValidationError:
        allowed = msgspec.inspect.type_info(field.type)
        rule = " or ".join(map(_rule, getattr(allowed, "types", [allowed])))
        raise UsageError(f"For {engine}, {field.name} must be {rule}, not {value!r}.") from None


def _rule(kind: msgspec.inspect.Type) -> str:
    if isinstance(kind, msgspec.inspect.LiteralType):
        return " or ".join(map(str, kind.values))
    if isinstance(kind, msgspec.inspect.IntType):
        bounds = f"of at least {kind.ge}" if kind.le is None else f"from {kind.ge} to {kind.le}"
        return f"a whole number {bounds}"
    return "True or False" if isinstance(kind, msgspec.inspect.BoolType) else "None"
