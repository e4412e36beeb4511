"""Keep credentials out of run files, which people share."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, get_args, get_origin
from urllib.parse import unquote

from msgspec import Struct, structs

from feedrate.model.case import Settings
from feedrate.model.run import Run

HIDDEN = "***"
# A shorter value is hidden where it is named, but not sought elsewhere: it could be any number.
SHORTEST_SOUGHT = 6

# A password may hold slashes, as AWS's keys do. Digits before a slash are a port.
# It may also hold spaces, so what follows a bare host and port is hidden if an @ comes soon after.
_URL_USER = re.compile(
    r"(?<=://)(?:[^/\s]*|[^/\s:]*:(?!\d+/)[^\s@]*"
    r"|[^/\s:\[]*:(?!\d+/|\d+[.,:;)'\"] )(?:(?!://)[^@\n]){1,100})@"
)
_URL_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]*=[^\s'\"]*")
_BEARER = re.compile(r"\b(Bearer|Basic) [\w.~+/=-]*[\d=][\w.~+/=-]*")
_HEADER = re.compile(r"\b((?:Authorization|Cookie|X(?:-\w+)*-(?:Key|Token)): ?)[^'\"\n]+", re.I)
# As in a whole command that is one word, after `sh -c`.
_FLAG = re.compile(r"(?<!\S)(--[\w-]+) +('[^']*'|\"[^\"]*\"|[^\s-]\S*)")
# Those of Hugging Face, GitHub, GitLab, OpenAI and AWS say what they are, whatever their name.
_TOKEN = re.compile(
    r"\b(?:(?:hf|gh[opsu]|github_pat)_(?=\w*[A-Z])\w{30,}|(?:glpat|sk)-(?=[\w-]*[A-Z])[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}\b)"
)
# As in code, a dict or a command.
_NAMED = re.compile(
    r"(?<![\w-])(?P<name>[\w-]+)(?:=|['\"] ?: ?| = (?=['\"]))"
    r"(?P<value>'[^']*'|\"[^\"]*\"|[^\s,;)}=][^\s,;)}]*)"
)
_INNER_NAME = re.compile(r"(?<![\w-])([\w-]+)['\"]?\s*[:=]")
# The ends of words only, so that `max_tokens`, `tokenizer` and `sort_key` keep their values.
_SECRET_NAME = re.compile(
    r"(?:(?i:secrets?|token|pass(?:word|wd|phrase|code)|credentials?|authorization|cookie"
    r"|(?:api|access|private|account|secret)[_-]?key|(?:db|user|admin|proxy)[_-]?pass"
    r"|(?<![^\W_])(?:auth|pwd?|pat|sas|signature)|^-*pass$)"
    r"|(?:_|^)KEY|_PASS)(?![a-z])(?!(?<=[A-Z])[A-Z])"
)
# Any other key is a secret if it is long, with digits and no dot, unlike a column or a file.
_ANY_KEY = re.compile(r"(?i)key=['\"]?(?=[\w+/=-]*\d)[\w+/=-]{16,}(?:['\"]|$)")


def redact_text(text: str) -> str:
    """Hide the user part and the query of each URL, and values given to names that sound secret."""
    if "://" in text:
        text = _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(f"{HIDDEN}@", text))
    text = _HEADER.sub(rf"\1{HIDDEN}", _BEARER.sub(rf"\1 {HIDDEN}", _TOKEN.sub(HIDDEN, text)))
    return _NAMED.sub(_hide_named, _FLAG.sub(_hide_flagged, text))


def _is_secret(name: str, value: str) -> bool:
    """A name may be inside the value, as in `--env=TOKEN=...`."""
    names = [name, *_INNER_NAME.findall(value)]
    return any(map(_SECRET_NAME.search, names)) or bool(_ANY_KEY.search(f"{name}={value}"))


def _hide_flagged(match: re.Match[str]) -> str:
    return f"{match[1]} {HIDDEN}" if _SECRET_NAME.search(match[1]) else match[0]


def _hide_named(match: re.Match[str]) -> str:
    before = match[0][: match.start("value") - match.start()]
    return before + HIDDEN if _is_secret(match["name"], match["value"]) else match[0]


def redact_value(name: str, value: str) -> str:
    """Hide a whole value if its name, or a name inside it, sounds secret."""
    shown = redact_text(value)
    return HIDDEN if _is_secret(name, shown) else shown


def redact_settings(settings: Settings) -> Settings:
    shown = {name: redact_value(name, str(value)) for name, value in settings.items()}
    return {
        name: each if shown[name] == str(each) else shown[name] for name, each in settings.items()
    }


def redact_run(run: Run, environment: Mapping[str, str]) -> Run:
    """Hide credentials where they are named, and wherever else they turn up, as in a traceback."""
    named = list(_named_words(run.command))
    given = [(name, value) for _, name, value in named]
    given += [(k, str(v)) for result in run.results or () for k, v in result.settings.items()]
    secrets = {secret for pair in (*given, *environment.items()) for secret in _secrets(*pair)}
    # PWD and GOOGLE_APPLICATION_CREDENTIALS only sound secret.
    sought = [each for each in secrets if len(each) >= SHORTEST_SOUGHT and not os.path.exists(each)]
    sought.sort(key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in sought:
            text = text.replace(secret, HIDDEN)
        return redact_text(text)

    command = [
        start + (redact_value(name, value) if name else value) for start, name, value in named
    ]
    return with_texts(structs.replace(run, command=command), clean)


def with_texts(run: Run, change: Callable[[str], str]) -> Run:
    """The run with a change made to each text in it."""
    changed: Run = _cleaned(run, change)
    return changed


def _named_words(command: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each word as its start, the name of its value if it has one, and that value."""
    for before, word in zip(["", *command], command, strict=False):
        if match := re.fullmatch(r"(([\w.-]+)=)(.*)", word, re.DOTALL):
            yield match[1], match[2], match[3]
        elif re.fullmatch(r"-[\w-]{2,}", before) and not word.startswith("--"):
            yield "", before, word
        else:
            yield "", "", word


def _secrets(name: str, value: str) -> Iterator[str]:
    if _SECRET_NAME.search(name) or _ANY_KEY.fullmatch(f"{name[-3:]}={value}"):
        yield from (value.strip("'\""), *value.strip("'\"").split(","))
    for match in _NAMED.finditer(value):
        if _SECRET_NAME.search(match["name"]):
            yield match["value"].strip("'\"")
    for user in _URL_USER.findall(value):
        password = user.removesuffix("@").partition(":")[2]
        yield from (password, unquote(password))
    for flag, given in _FLAG.findall(value):
        if _SECRET_NAME.search(flag):
            yield given.strip("'\"")


def _cleaned(value: Any, clean: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, list | tuple) and value and not isinstance(value[0], float):
        return type(value)(_cleaned(each, clean) for each in value)
    if isinstance(value, dict):
        return {key: _cleaned(each, clean) for key, each in value.items()}
    if not isinstance(value, Struct):
        return value
    fields = {name: getattr(value, name) for name in _open_fields(type(value))}
    if isinstance(fields.get("settings"), dict):
        fields["settings"] = redact_settings(fields["settings"])
    return structs.replace(value, **_cleaned(fields, clean))


@functools.cache
def _open_fields(kind: type[Struct]) -> list[str]:
    """All but those that hold one of a few fixed words, which a secret could happen to be."""
    return [field.name for field in structs.fields(kind) if not _is_fixed(field.type)]


def _is_fixed(annotation: Any) -> bool:
    return get_origin(annotation) is Literal or any(map(_is_fixed, get_args(annotation)))
