"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.cluster.rank_groups import Counts as Counts
from feedrate.cluster.rank_groups import MOST_PER_NODE as MOST_PER_NODE
from feedrate.cluster.rank_groups import Request as Request
from feedrate.cluster.rank_groups import request as request
from feedrate.cluster.rank_groups import check_cases as check_cases
from feedrate.cluster.rank_groups import rank_groups as gangs
from feedrate.cluster.sent_code import code_folder as code_folder
__all__ = ['Counts', 'MOST_PER_NODE', 'Request', 'request', 'check_cases', 'gangs', 'code_folder']
