"""Tell names and ordinary words from what could be a credential, by their spelling alone."""

import re
from itertools import pairwise

# `swin_base_patch4_window7_224` has 28 characters, and most keys have 32 or more.
LONGEST_PLAIN_NAME = 31
# `parallelization` has 15. More letters without a break are several words, or none.
LONGEST_WORD = 15
# A time in milliseconds has 13, and a 64-bit seed up to 20.
MOST_DIGITS_IN_A_NAME = 14
MOST_DIGITS = 20

_NUMBER = re.compile(rf"[-+]?(?:\d{{1,{MOST_DIGITS}}}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
# Of paths, globs, shard patterns, lists, versions and variables. The rest only stand by a number,
# as in `cuda:0`, `train@128`, `train[:10%]` and `%05d`. A shell's `$@` is a variable.
_SPELLING = re.compile(r"(?:[\w./,+~*?=\[\]{}-]|[:@%](?=[\d:\]*{-])|(?<=\d)%|(?<!\w)\$(?:@\Z)?)*")
_NAME = re.compile(r"[\w+-]+")
_RUN = re.compile(r"[^\W_]+")
_PIECE = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![^\W\d_A-Z])|\d+")
_DIMENSIONS = re.compile(r"\d{1,5}(?:[xeT]\d{1,6})+")
# Each letter, and those that often follow it: 96% of the pairs in the words of Python's standard
# library, and 45% of random ones.
_FOLLOWERS = """
    a:bcdfgiklmnprstuvwxy b:abceijlorsuy c:acdehiklmorstuy d:adeilorstu e:abcdefgiklmnopqrstuvwxy
    f:aefilorstu g:aeghilnorsu h:aeiortu i:abcdefglmnoprstvxz j:eu k:aeils l:acdeilopstuy
    m:abdeimopsu n:acdefgiklnopstuvy o:abcdfgiklmnoprstuvw p:aehiloprstuy q:u
    r:abcdefgiklmnoprstuvwy s:acefghiklmnopstuwy t:abcdefhilmnoprstuwy u:abcdefgilmnoprst v:aeio
    w:aehinors x:ceipt y:einpst z:ei
"""
_USUAL_PAIRS = frozenset(row[0] + each for row in _FOLLOWERS.split() for each in row[2:])
# `Mixtral-8x7B` has three odd joints. Among random letters and digits, 70% are odd.
_MOST_ODD_JOINTS = 3
_MOST_ODD_SHARE = 0.33
_HEXADECIMAL = re.compile(r"(?=.*\d[a-f])(?=.*[a-f]\d)[\da-f]{8,}", re.IGNORECASE)
# As in `s3cret` and `passw0rd`. A 2 or a 4 may be a word, as in `seq2seq`.
_DIGIT_FOR_A_LETTER = re.compile(r"[a-z]{2}0[a-z]{2}|\b[A-Za-z][013][a-z]{4}")
# Hugging Face, GitHub, AWS, GitLab, OpenAI and Slack mark their keys, whatever the rest looks like.
MARKED_KEY = re.compile(
    r"\b(?:(?:hf_|gh[opsu]_|A[KS]IA)[^\W_]{16}|(?:glpat|sk|xox[a-z])-[\w-]{16})"
)

_ALWAYS_SECRET = re.compile(
    r"secret|pass_?w(?:or)?d|passphrase|passcode|credential|cookie|webhook|authorization"
    r"|(?:api|access|private|account|auth)_?(?:key|token|code)|connection_?str"
)
# These are secret only at a name's end, so that `token_dropout` and `pin_memory` are not.
_SECRET_ENDING = re.compile(
    r"o?auth|bearer|creds?|dsn|jwt|keys|license|login|t?otp|pat|pin|psk|salt|sas|sig"
    r"|signature|.*token|(?!monkey).*key|(?:db|pg|ssh|user)?(?:pass|pwd?)"
)
# These may follow the ending, as in `HF_TOKEN_READ`.
_QUALIFIER = re.compile(
    r"b|base|dev|file|hex|id|new|old|path|prod|read|str|string|test|value|write"
)
# Before one of those endings, these speak of data or of a program: `sort_key`, `pad_token`.
_OF_DATA = re.compile(
    r"backward|bos|cache|caption|class|cls|column|eos|feature|field|first|forward|full|group|image"
    r"|img|index|input|join|label|mask|max|metric|min|monitor|num|output|pad|partition|per|sep|sort"
    r"|target|text|unk"
)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_plain(text: str) -> bool:
    """Whether it is made of numbers and short, ordinary names, as a path or a list is."""
    if is_number(text):
        return True
    return _SPELLING.fullmatch(text) is not None and all(
        len(name) <= LONGEST_PLAIN_NAME and reads_as_words(name) for name in _NAME.findall(text)
    )


def reads_as_words(name: str) -> bool:
    """`ResNet50`, `vit_b_16` and `lstm` do, and `q7Zk2xWv` does not."""
    is_short = all(
        len(each) <= (MOST_DIGITS_IN_A_NAME if each.isdigit() else LONGEST_WORD)
        for each in _PIECE.findall(name)
    )
    return is_short and not is_random(name) and not MARKED_KEY.search(name)


def is_random(name: str) -> bool:
    """Whether too many of its characters are ones that seldom follow each other."""
    odd = joints = 0
    for run in _RUN.findall(name):
        if _DIMENSIONS.fullmatch(run) or not run.isascii():
            continue
        pieces = _PIECE.findall(run)
        if _HEXADECIMAL.fullmatch(run) or _DIGIT_FOR_A_LETTER.search(run):
            return True
        pairs = [pair for each in pieces if not each.isdigit() for pair in _pairs(each)]
        odd += sum(each not in _USUAL_PAIRS for each in pairs)
        odd += sum(not _are_two_words(*each) for each in pairwise(pieces))
        joints += len(pairs) + len(pieces) - 1
    return odd > max(_MOST_ODD_JOINTS, _MOST_ODD_SHARE * joints)


def _pairs(word: str) -> list[str]:
    return [first + second for first, second in pairwise(word.lower())]


def _are_two_words(first: str, second: str) -> bool:
    """As in `ImageFolder` and `cifar100`."""
    if second.isdigit():
        return len(first) > 3 and _USUAL_PAIRS.issuperset(_pairs(first))
    return len(first) > 1 and len(second) > 2 and second.istitle() and not first.isdigit()


def sounds_secret(name: str) -> bool:
    """Whether a flag, a variable or a key is one whose value is hidden however plain it looks."""
    for part in name.split("."):
        words = [each.lower() for each in _PIECE.findall(part) if not each.isdigit()]
        if _ALWAYS_SECRET.search("_".join(words)):
            return True
        while len(words) > 1 and _QUALIFIER.fullmatch(words[-1]):
            words.pop()
        before, last = ["", "", *words][-2:]
        if _SECRET_ENDING.fullmatch(last) and not _OF_DATA.fullmatch(before):
            return True
    return False
