"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.model.protos import _Field as _Field
from feedrate.model.protos import add_field as add_field
from feedrate.model.protos import message_class as message_class
__all__ = ['_Field', 'add_field', 'message_class']
