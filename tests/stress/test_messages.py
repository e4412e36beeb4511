"""The values of users and of libraries that find their way into a message."""

import enum
import pickle

import numpy as np
import pytest

from feedrate.agent.channel import decode, encode
from feedrate.agent.messages import Answer


class Count(enum.IntEnum):
    TWO = 2


class Version(str):
    __slots__ = ()


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (Count.TWO, 2),
        (Version("1.0"), "1.0"),
        (np.str_("a"), "a"),
        (np.int64(2), 2),
        (np.float32(0.5), 0.5),
        (np.True_, True),
        ("caf\udce9", "caf\udce9"),
    ],
)
def test_any_kind_of_number_or_text_arrives_as_the_built_in_one(sent, received):
    value = decode(encode(Answer({"now": sent}))).value["now"]
    assert (value, type(value)) == (received, type(received))


def test_a_message_makes_its_reader_import_no_library():
    with pytest.raises(pickle.UnpicklingError, match="numpy"):
        decode(encode(Answer(np.zeros(2))))
