"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.cluster.protocol import Connect as Connect
from feedrate.cluster.protocol import Working as Working
from feedrate.cluster.protocol import Connected as Connected
from feedrate.cluster.protocol import Begin as Begin
from feedrate.cluster.protocol import RankOrder as RankOrder
from feedrate.cluster.protocol import Late as Late
from feedrate.cluster.protocol import Ended as Ended
from feedrate.cluster.protocol import Body as Body
from feedrate.cluster.protocol import RankReport as RankReport
from feedrate.cluster.protocol import Reply as Reply
from feedrate.cluster.protocol import ToNode as ToNode
from feedrate.cluster.protocol import FromNode as FromNode
from feedrate.cluster.protocol import Lost as Lost
from feedrate.cluster.protocol import DriverOrder as DriverOrder
from feedrate.cluster.protocol import DriverReport as DriverReport
__all__ = ['Connect', 'Working', 'Connected', 'Begin', 'RankOrder', 'Late', 'Ended', 'Body', 'RankReport', 'Reply', 'ToNode', 'FromNode', 'Lost', 'DriverOrder', 'DriverReport']
