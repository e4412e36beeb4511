"""Keep credentials out of run files, which people share."""

import re

from feedrate.model.case import Settings

HIDDEN = "***"

_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]*=[^\s'\"]*")
# Whole words only, so that `max_tokens`, `tokenizer` and `sort_key` keep their values.
_SECRET_NAME = re.compile(
    r"(^|[_\W])(secret|token|password|passwd|pwd|credentials?|auth|authorization|signature"
    r"|(api|access|private|account|secret)_?key)($|[_\W])",
    re.IGNORECASE,
)


def redact_text(text: str) -> str:
    """Hide the user part and the query of each URL."""
    return _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(f"{HIDDEN}@", text))


def redact_value(name: str, value: str) -> str:
    """Hide a whole value if its name, or a name inside it, sounds secret."""
    names = [name, *re.findall(r"(\w+)['\"]?\s*[:=]", redact_text(value))]
    return HIDDEN if any(map(_SECRET_NAME.search, names)) else redact_text(value)


def redact_settings(settings: Settings) -> Settings:
    return {
        name: redact_value(name, value) if isinstance(value, str) else value
        for name, value in settings.items()
    }
