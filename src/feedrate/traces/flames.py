"""Sampled stacks as a flame graph, and as the folded text that other viewers read."""

import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from xml.sax.saxutils import escape

from feedrate.model.output_file import Kind

# The drawing by its title, and the folded stacks by their form.
_OWN = re.compile(rb"<svg [^\n]*\n<rect [^\n]*\n<text [^\n]* samples</text>\n|[^\n]+ \d+\n")
KIND = Kind("profile", lambda head, _: _OWN.match(head))

WIDTH = 1400
ROW_HEIGHT = 16
TITLE_HEIGHT = 32
# Of the 11-pixel monospaced font.
CHARACTER_WIDTH = 6.7


@dataclass
class _Frame:
    samples: int = 0
    callees: dict[str, "_Frame"] = field(default_factory=dict)


def folded(stacks: Mapping[str, int]) -> str:
    return "".join(f"{stack} {samples}\n" for stack, samples in sorted(stacks.items()))


def svg(stacks: Mapping[str, int], title: str) -> str:
    """Callers lie below their callees. It holds no script: pointing at a frame names it."""
    root = _Frame()
    for stack, samples in stacks.items():
        frame = root
        frame.samples += samples
        for name in stack.split(";"):
            frame = frame.callees.setdefault(name, _Frame())
            frame.samples += samples
    placed = list(_placed("all", root, 0, 0)) if root.samples else []
    height = TITLE_HEIGHT + ROW_HEIGHT * (1 + max((depth for *_, depth in placed), default=0))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="monospace" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="4" y="20" font-size="14">{escape(title)}: {root.samples:,} samples</text>',
    ]
    for name, samples, before, depth in placed:
        x, width = (WIDTH * count / root.samples for count in (before, samples))
        y, room = height - ROW_HEIGHT * (depth + 1), int((width - 4) / CHARACTER_WIDTH)
        # The end of a qualified name says the most.
        label = name if len(name) <= room else f"..{name[2 - room :]}" if room > 4 else ""
        lines.append(
            f"<g><title>{escape(name)} ({samples:,} samples, {samples / root.samples:.1%})</title>"
            f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{ROW_HEIGHT}" stroke="white" '
            f'stroke-width="0.5" fill="hsl({10 + zlib.crc32(name.encode()) % 40},90%,68%)"/>'
            f'<text x="{x + 2:.1f}" y="{y + ROW_HEIGHT - 4}">{escape(label)}</text></g>'
        )
    return "\n".join([*lines, "</svg>\n"])


def _placed(
    name: str, frame: _Frame, before: int, depth: int
) -> Iterator[tuple[str, int, int, int]]:
    """Each frame with its samples, the samples to its left, and its depth."""
    yield name, frame.samples, before, depth
    for callee_name, callee in sorted(frame.callees.items()):
        yield from _placed(callee_name, callee, before, depth + 1)
        before += callee.samples
