"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.agent.scratch import LONGEST_FOLDER_BYTES as LONGEST_FOLDER_BYTES
from feedrate.agent.scratch import _MARK as _MARK
from feedrate.agent.scratch import make_scratch as make_scratch
from feedrate.agent.scratch import remove_scratch as remove_scratch
from feedrate.agent.scratch import is_in_scratch as is_in_scratch
from feedrate.agent.scratch import stacks_path as stacks_path
__all__ = ['LONGEST_FOLDER_BYTES', '_MARK', 'make_scratch', 'remove_scratch', 'is_in_scratch', 'stacks_path']
