# TEMPORARY: tests/runtime/test_cores.py should read text.draw's output, and this file then goes.

from feedrate.model.result import Result
from feedrate.report.document import Code
from feedrate.report.views import cores


def conclusion(results: list[Result]) -> list[str]:
    lines: list[str] = []
    for each in cores.conclusions(results):
        if isinstance(each, str):
            lines.append(each)
        elif isinstance(each.content, Code):
            lines[-1] += f" Use {each.content.text}"
    return lines
