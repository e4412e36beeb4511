"""What may be saved of the user's commands, values and URLs."""

import ast
import contextlib
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple
from urllib.parse import unquote

from feedrate.model.secrets.spelling import is_plain, reads_as_words, sounds_secret

HIDDEN = "***"
# What stands for a hidden value, with the tag that tells it from others.
MARK = re.compile(r"\*\*\*(?:~[0-9a-f]{4})?")
# More words than these are a sentence or a pass phrase.
MOST_PLAIN_WORDS = 3
# Of quotes, shells and assignments within each other. Real commands have two or three.
MOST_LEVELS = 8

SCHEME = r"(?:jdbc:|(?:[a-z]{1,15}::){1,4})?[a-zA-Z][a-zA-Z0-9+.-]{0,30}://"
_URL = re.compile(rf"({SCHEME})(.*)", re.DOTALL)
_NEXT_URL = re.compile(rf"((?:,|::)(?={SCHEME}))")
# Such as `simplecache`, at the start of a chain.
_PROTOCOL = re.compile(r"[a-z]{1,15}")
_HOST = r"((?:[\w.*{}-]*|\[[\da-fA-F:.]*\])(?::\d{1,5}|:PORT)?)(?=[/?#]|\Z)"
# A password may hold a slash or an @, so the user part ends only at an @ that a host follows.
_AUTHORITY = re.compile(rf"(?:(.*?)@)??{_HOST}(.*)", re.DOTALL)
# In these, a path names a file and grants nothing. In any other it may be the key, as a webhook's.
_STORES = re.compile(
    r"(?:s3[an]?|gc?s|abfss?|az|adl|wasbs?|oss|r2|hdfs|viewfs|hf|file|zip|tar|memory|dbfs)://$"
)
EXTENSION = re.compile(r"\.[a-z]{1,9}\d?$")

_ASSIGNMENT = re.compile(r"([+~-]{0,2}[^\W\d][\w./@\[\]-]*)=(?!=*\Z)(.*)", re.DOTALL)
_FLAG = re.compile(r"--?[^\W\d][\w.-]*")
_KEY = re.compile(r"[^\W\d][\w.-]*")
_PAIR = re.compile(r"([^\s:]+: ?)(.+)", re.DOTALL)
_FUNCTION = re.compile(r"(.+\.py):[^\W\d][\w.]*")
_MODULE_FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*|<lambda>")
# Perhaps with a glob, a partition, a count of shards or a name in a file.
_LOCAL_PATH = re.compile(r"(?!-|[^/]*=)[\w./~*?=+{}\[\]-]+(?:@\d+[\w.]*|(?<=\.py):[\w.]+)?")
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_STRING = re.compile(rf"([bru]?)({QUOTED})", re.DOTALL)
# A list, a dict or a call, in Python, JSON or Hydra's grammar.
_STRUCTURE = re.compile(r"(?:[\[{]|[\w.]*\().*[\]})]", re.DOTALL)
_ITEM = re.compile(
    rf"""((?<!\\)(?:{QUOTED})|{SCHEME}[^\s,'"\]}})]*|[^\s,:=()\[\]{{}}'"]+)(\s*[:=])?""", re.DOTALL
)
_SHELL_WORD = re.compile(r"""(?:[^\s'"\\]|\\[^\n]|'[^']*'|"(?:\\.|[^"\\])*")+""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"[12&]?>>?(?:&[12])?|<|&&?|\|\|?|[;()\n]")
_SHELL_FLAG = re.compile(r"-[a-z]{0,3}c")
_LIKE_A_COMMAND = re.compile(r"\s(?:--?[a-zA-Z]|&&|\|)|\.(?:py|sh)\b")

_SWITCHES = frozenset({"", "0", "1", "true", "false", "none", "null", "yes", "no", "on", "off"})
# The password of mysql, sshpass and docker. To other programs it is a port or a count.
_PASSWORD_FLAGS = ("-p", "-P")
# Go's and absl's long flags have one dash.
_LONG_FLAG = re.compile(r"-p(?:ass(?:word|wd|phrase)?|wd?|ath|ort|rofile|retrained)(?:=|\Z)")
# These may take two values, as in `--login NAME PASSWORD`.
_LOGIN_FLAG = re.compile(r"--.*(?:auth|login|creds|credentials)")
_USER_FLAG = re.compile(r"-[a-zA-Z]*[uU]|.*user")
_SMALL_NUMBER = re.compile(r"\d{1,5}|\d*\.\d+")
_SWEPT_OPTIONS = ("--set", "--candidate-set")
_NAMING_OPTIONS = ("--arg", "--env", "--candidate-env")

Kind = Literal["credential", "path", "access", "unknown"]


class Hidden(NamedTuple):
    text: str
    # A credential was called one by its name or its place. The next two are a URL's: its path,
    # and its user part or query.
    kind: Kind


class ArgumentFilter:
    """Each method gives what may be saved, and adds what it took out to `hidden`.

    A value among the `credentials` is hidden under any name.
    """

    def __init__(self, credentials: Iterable[str] = ()) -> None:
        self.hidden: list[Hidden] = []
        self._credentials = frozenset(credentials)
        self._level = 0

    def own_command(self, words: Sequence[str]) -> list[str]:
        """A command of feedrate's. The user's own follows `--`."""
        end = words.index("--") if "--" in words else len(words)
        shown = list(words[: min(2, end)])
        has_commands = "--commands" in words[:end]
        for before, word in pairwise(words[1:end]):
            name, equals, text = word.partition("=")
            if equals and before in _SWEPT_OPTIONS:
                shown.append(f"{name}={self._swept(name, text)}")
            elif before in _NAMING_OPTIONS + _SWEPT_OPTIONS:
                shown.append(f"{name}={self.value(name, text)}" if equals else self.value("", word))
            elif has_commands and not word.startswith("-"):
                shown.append(self.command_line(word))
            else:
                shown.append(word if before == "--fields" else self.source(word))
        return shown + self.command(words[end:])

    def source(self, text: str) -> str:
        """Also the value of an option. feedrate itself takes no credential as a plain path."""
        is_path = _LOCAL_PATH.fullmatch(text) and not any(secret_items(text))
        return text if is_path or _MODULE_FUNCTION.fullmatch(text) else self._unnamed(text)

    def command_line(self, text: str) -> str:
        """One string, as a shell is given it."""
        return self._shell(text) if re.search(r"\s", text) else self.source(text)

    def command(self, words: Sequence[str]) -> list[str]:
        shown: list[str] = []
        name = ""
        for before, word in pairwise(["", *words]):
            # After a flag's first value, `lr=0.1` is the next argument.
            is_next = _is_named(word) and before != name
            if _SHELL_OPERATOR.fullmatch(word):
                shown.append(word)
                name = ""
            elif _is_secret(name) and not (is_next or _is_long_flag(word)):
                shown.append(self.value(name, word))
                name = name if _LOGIN_FLAG.fullmatch(name) else ""
            else:
                shown.append(self._word(name, word))
                is_name = _FLAG.fullmatch(word) or (_KEY.fullmatch(word) and not _is_file(word))
                name = word if is_name and shown[-1] == word else ""
        return shown

    def value(self, name: str, text: str) -> str:
        if MARK.fullmatch(text):
            return text
        if self._level >= MOST_LEVELS:
            return self._hide(text, "unknown")
        self._level += 1
        try:
            return self._value(name, text)
        finally:
            self._level -= 1

    def url(self, text: str) -> str:
        """Several may be joined, by commas or as fsspec chains them."""
        parts = _NEXT_URL.split(text)
        if not all(_PROTOCOL.fullmatch(x) or _is_whole_url(x) for x in parts[:-1:2]):
            return self._one_url(text)
        parts[::2] = [x if _PROTOCOL.fullmatch(x) else self._one_url(x) for x in parts[::2]]
        return "".join(parts)

    def _hide(self, text: str, kind: Kind) -> str:
        if MARK.fullmatch(text):
            return text
        self.hidden.append(Hidden(text, kind))
        return HIDDEN

    def _swept(self, name: str, text: str) -> str:
        # From Python, one value may hold commas, so its parts are kept only if the whole is.
        whole = self.value(name, text)
        parts = [self.value(name, each) for each in text.split(",")]
        is_hidden = MARK.fullmatch(whole) and not all(map(MARK.search, parts))
        return whole if is_hidden else ",".join(parts)

    def _word(self, before: str, word: str) -> str:
        if _SHELL_FLAG.fullmatch(before) and " " in word:
            return self.value(before, word)
        if word[:2] in _PASSWORD_FLAGS and word[2:] and not _LONG_FLAG.match(word):
            return word[:2] + self.value(word[:2], word[2:])
        if _is_named(word):
            name, _, text = word.partition("=")
            return f"{name}={self.value(name, text)}"
        if _FLAG.fullmatch(word) and reads_as_words(word):
            return word
        if re.match(r"-[a-zA-Z].", word):
            return word[:2] + self.value(word[:2], word[2:])
        return self.value(before, word)

    def _value(self, name: str, text: str) -> str:
        if string := _STRING.fullmatch(text):
            inner = _unquoted(string[2])
            shown = self.value(name, inner)
            return text if shown == inner else shown if MARK.fullmatch(shown) else repr(shown)
        if _is_secret(name):
            return self._secret(name, text)
        if text in self._credentials and not _is_file(text):
            return HIDDEN
        if _SHELL_FLAG.fullmatch(name) and " " in text:
            return self._shell(text)
        pair = _PAIR.fullmatch(text)
        if pair and _USER_FLAG.fullmatch(name) and not _URL.match(text) and not _is_file(text):
            return self._pair(*pair.groups())
        return self._unnamed(text)

    def _secret(self, name: str, text: str) -> str:
        if text.lower() in _SWITCHES or _is_file(text):
            return text
        if name in _PASSWORD_FLAGS and (_SMALL_NUMBER.fullmatch(text) or _is_path(text)):
            return text
        if _URL.match(text):
            self.url(text)
            return self._hide(text, "unknown")
        return self._hide(text, "credential")

    def _unnamed(self, text: str) -> str:
        if text.startswith("pipe:") and re.search(r"\s", text):
            return "pipe:" + self._shell(text.removeprefix("pipe:"))
        if _URL.match(text):
            return self.url(text)
        if _exists(text):
            return text
        if function := _FUNCTION.fullmatch(text):
            if self.value("", function[1]) == function[1]:
                return text
        elif _is_named(text):
            name, _, rest = text.partition("=")
            if is_plain(rest) or not re.search(r"\s", rest):
                return self._assignments(text, f"{name}={self.value(name, rest)}")
        if _STRUCTURE.fullmatch(text):
            return text if self._is_harmless_structure(text) else self._hide(text, "unknown")
        if _LIKE_A_COMMAND.search(text) and re.search(r"\s", text):
            return self._shell(text)
        words = text.split()
        if len(words) <= MOST_PLAIN_WORDS and all(map(is_plain, words)):
            return self._assignments(text, " ".join(self.command(words)) if words[1:] else text)
        if (pair := _PAIR.fullmatch(text)) and _KEY.fullmatch(pair[1].rstrip(": ")):
            # As in PyTorch's `expandable_segments:True`.
            is_switch = pair[2].lower() in _SWITCHES and is_plain(pair[1].rstrip(": "))
            return text if is_switch else self._pair(*pair.groups())
        return self._path(text)

    def _assignments(self, text: str, shown: str) -> str:
        """All is hidden if a name further in sounds secret, as in `host=db,password=x`."""
        if all(self._secret(*each) == each[1] for each in secret_items(shown)):
            return text if shown.split() == text.split() else shown
        return self._hide(text, "unknown")

    def _pair(self, start: str, rest: str) -> str:
        """`user:password`, or a header."""
        if not is_plain(start.rstrip(": ")):
            self._hide(rest, "credential")
            return self._hide(start + rest, "unknown")
        return start + self._hide(rest, "credential")

    def _path(self, text: str) -> str:
        """A glob, or a file still to be made, is kept as far as its folders exist."""
        end = 0
        while (found := text.find("/", end + 1)) > 0 and _exists(text[:found]):
            end = found
        folder, rest = text[: end + 1] if end else "", text[end + 1 if end else 0 :]
        for name, value in secret_items(rest):
            self._secret(name, value)
        if folder and is_plain(rest) and not any(secret_items(rest)):
            return text
        return folder + self._hide(rest, "unknown")

    def _is_harmless_structure(self, text: str) -> bool:
        count, name = len(self.hidden), ""
        is_harmless = not re.search(r"['\"]", _ITEM.sub("", text))
        for item, is_key in _ITEM.findall(text):
            word = _unquoted(item) if _STRING.fullmatch(item) else item
            if is_key:
                is_harmless &= self.value("", word) == word
                name = word
            else:
                is_harmless &= self.value(name, word) == word
                # As in a list of pairs, or of a command's words.
                name = word if _is_secret(word) or _FLAG.fullmatch(word) else name
        return is_harmless and len(self.hidden) == count

    def _shell(self, text: str) -> str:
        """Word by word, with the spaces and quotes of all that is kept."""
        try:
            spelled = _SHELL_WORD.findall(text)
            ends = [";" * each.endswith(";") for each in spelled]
            words = ["".join(shlex.split(each.removesuffix(";"))) for each in spelled]
        except ValueError:
            return self._hide(text, "unknown")
        shown = iter(zip(self.command(words), words, ends, strict=True))
        if _SHELL_WORD.sub("", text).replace("\\\n", "").strip():
            return self._hide(text, "unknown")

        def respelled(match: re.Match[str]) -> str:
            new, old, end = next(shown)
            needs_quotes = re.search(r"[\s'\"\\;]", new)
            return match[0] if new == old else (shlex.quote(new) if needs_quotes else new) + end

        return _SHELL_WORD.sub(respelled, text)

    def _one_url(self, text: str) -> str:
        url = _URL.fullmatch(text)
        parts = url and _AUTHORITY.fullmatch(url[2])
        if not url or not parts:
            return (url[1] if url else "") + self._hide(url[2] if url else text, "credential")
        user, host, rest = parts.groups()
        # The host may be a part of the password. In `train@8`, a number counts shards.
        if user and re.search(r"@(?![\d*])", rest):
            self._user(user)
            return url[1] + self._hide(url[2], "credential")
        is_store = _STORES.search(url[1]) is not None
        # In a store, a question mark without a later equals sign is a glob.
        start = re.search(r"^[?#]|[?#](?=[^?#]*=|\*\*\*)" if is_store else r"[?#]", rest)
        path, query = (rest[: start.start()], rest[start.start() :]) if start else (rest, "")
        return "".join(
            [
                url[1],
                f"{self._user(user)}@" if user else "",
                host,
                self._store_path(path) if is_store else self._web_path(path),
                query[:1] + (self._query(query[1:]) if query[1:] else ""),
            ]
        )

    def _user(self, user: str) -> str:
        if password := user.partition(":")[2]:
            self._hide(password, "credential")
        return self._hide(user, "access")

    def _store_path(self, path: str) -> str:
        def is_harmless(name: str) -> bool:
            is_file = EXTENSION.search(name) and not re.search("[@:=]", name)
            return bool(is_file) or (is_plain(name) and not any(secret_items(name)))

        return "/".join(x if is_harmless(x) else self._hide(x, "path") for x in path.split("/"))

    def _web_path(self, path: str) -> str:
        """A plain file name at its end says which shard it is."""
        folder, _, file = path.rpartition("/")
        if not (EXTENSION.search(file) and is_plain(file) and "=" not in file):
            return path if not path.strip("/") else "/" + self._hide(path[1:], "path")
        return (folder and "/" + self._hide(folder[1:], "path")) + "/" + file

    def _query(self, query: str) -> str:
        for part in re.split("[&;#]", query):
            name, _, value = part.partition("=")
            self._hide(value or name, "credential" if sounds_secret(unquote(name)) else "access")
        return self._hide(query, "access")


def secret_items(text: str) -> Iterator[tuple[str, str]]:
    """Each name in the text that sounds secret, with the value that `=` gives it."""
    for name, value in re.findall(r"(?<![\w.-])([\w.-]+)=(?=([^\s,;&/]{1,200}))", text):
        if sounds_secret(name):
            yield name, value


def _is_whole_url(text: str) -> bool:
    """Unlike one that was cut within its password."""
    url = _URL.fullmatch(text)
    return url is not None and _AUTHORITY.fullmatch(url[2]) is not None


def _is_secret(name: str) -> bool:
    return name in _PASSWORD_FLAGS or sounds_secret(name)


def _is_long_flag(word: str) -> bool:
    name = word.partition("=")[0]
    return word == "--" or (name[:2] == "--" and bool(_FLAG.fullmatch(name)) and is_plain(name))


def _is_named(word: str) -> bool:
    assigned = _ASSIGNMENT.fullmatch(word)
    return assigned is not None and reads_as_words(assigned[1])


def _exists(text: str) -> bool:
    return "\0" not in text and os.path.exists(os.path.expanduser(text))


def _is_file(text: str) -> bool:
    """A bare word is not taken for one: a password may happen to be a folder's name."""
    return ("/" in text or "." in text) and _exists(text)


def _is_path(text: str) -> bool:
    return text.startswith(("/", "./", "../", "~/", "$")) and "/" in text and is_plain(text)


def _unquoted(string: str) -> str:
    # Python warns of an escape that it does not know, such as JSON's `\/`.
    with warnings.catch_warnings(), contextlib.suppress(ValueError, SyntaxError):
        warnings.simplefilter("ignore")
        return str(ast.literal_eval(string))
    return string[1:-1]
