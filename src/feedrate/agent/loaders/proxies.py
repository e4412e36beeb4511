"""A proxy for the user's loader, which is the loader in all but how it is iterated.

Trainers decide by `isinstance`, and by whether there is a `__len__`, and some call `type(loader)`.
So each proxy's class has just the special methods of its original's. wrapt's has them all, and
cannot be called to make another loader.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Method = Callable[..., Any]

# Python looks these up on the class, where no `__getattribute__` can pass them on.
_SPECIAL = [
    f"__{name}__"
    for group in (
        "iter next len length_hint reversed contains getitem setitem delitem aiter anext",
        "bool hash eq ne lt le gt ge add radd iadd mul rmul or ror",
        "call enter exit repr str format dir",
    )
    for name in group.split()
]
_COPYING = ("__reduce_ex__", "__copy__", "__deepcopy__")


@dataclass(frozen=True)
class _Parts:
    original: Any
    methods: Mapping[str, Method]
    properties: Mapping[str, Callable[[], Any]]
    remake: Method | None


class _Proxy:
    __slots__ = ("__weakref__", "_parts")

    def __getattribute__(self, name: str) -> Any:
        parts = _parts_of(self)
        if name in _COPYING or name in parts.methods or (name in _SPECIAL and _has(self, name)):
            return object.__getattribute__(self, name)
        if name in parts.properties and not hasattr(parts.original, name):
            return parts.properties[name]()
        return getattr(parts.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(original_of(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(original_of(self), name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        parts = _parts_of(self)
        if parts.remake:
            return parts.remake, (parts.original,)
        return operator.getitem, ([parts.original], 0)  # which opens without feedrate

    def __copy__(self) -> Any:
        return _remade(self, copy.copy(_parts_of(self).original))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _remade(self, copy.deepcopy(_parts_of(self).original, memo))


def proxy(
    original: Any,
    methods: Mapping[str, Method],
    *,
    properties: Mapping[str, Callable[[], Any]] | None = None,
    remake: Method | None = None,
    rebuilt: Method | None = None,
) -> Any:
    """`methods` replace the original's. Where one returns the original, the caller gets the proxy.

    `properties` are added where the original has no such name. `remake` is given each copy of the
    original, also an unpickled one, and `rebuilt` what calling the proxy's class has made. That
    class outlives the proxy, and so does all that `rebuilt` holds.
    """
    kind: type = type(original)
    made: Any = object.__new__(_class_for(kind, tuple(methods), rebuilt))
    object.__setattr__(made, "_parts", _Parts(original, methods, properties or {}, remake))
    return made


def original_of(value: Any) -> Any:
    """Under any number of proxies."""
    return original_of(_parts_of(value).original) if issubclass(type(value), _Proxy) else value


# An iterator's proxy is made for each pass, and a class takes far longer to make than that.
@functools.lru_cache(maxsize=32)
def _class_for(kind: type, replaced: tuple[str, ...], rebuilt: Method | None) -> type:
    def construct(_: type, /, *args: Any, **kwargs: Any) -> Any:
        made = kind(*args, **kwargs)
        return rebuilt(made) if rebuilt else made

    defined = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    # None says that there is no such method, as for the hash of a list.
    space = {name: defined[name] and _forwarding(name) for name in _SPECIAL if name in defined}
    space |= {name: _forwarding(name) for name in replaced}
    return type(kind.__name__, (_Proxy,), {**space, "__new__": construct, "__slots__": ()})


def _forwarding(name: str) -> Method:
    def method(self: _Proxy, /, *args: Any, **kwargs: Any) -> Any:
        parts = _parts_of(self)
        result = (parts.methods.get(name) or getattr(parts.original, name))(*args, **kwargs)
        return self if result is parts.original and name != "__next__" else result

    return method


def _has(made: _Proxy, name: str) -> bool:
    return name in vars(type(made))


def _parts_of(made: _Proxy) -> _Parts:
    parts: _Parts = object.__getattribute__(made, "_parts")
    return parts


def _remade(made: _Proxy, copied: Any) -> Any:
    remake = _parts_of(made).remake
    return remake(copied) if remake else copied
