"""A transfer as the source of a case."""

from feedrate.agent.case import Case
from feedrate.agent.workload import Workload
from feedrate.model.transfer import TransferShape


class TransferSource(TransferShape):
    def build(self, case: Case) -> Workload:
        from feedrate.microbench.transfer import workload

        return workload.build(self, case.process.allocator)
