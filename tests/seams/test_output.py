from tests.report.stored import FOLDER, NAMES

TOY = '''
    """The verdict, and each table's title with its number of rows."""

    from feedrate.model.output_file import Kind

    KIND = Kind("toy report", lambda head, _: head.startswith(b"TOY "))


    def render(document):
        tables = "".join(f"{each.title}: {len(each.rows)}\\n" for each in document.tables)
        return f"TOY {document.headline}\\n{tables}".encode()
'''
EVERY_KIND = """
import sys, feedrate
from feedrate.api.report import render
for path in sys.argv[1:]:
    print(render(feedrate.load(path), "toy").decode())
"""


def test_an_output_is_one_file_and_one_line(extended):
    extended.add_file("report/toy.py", TOY)
    extended.add_line("report/formats.py", "FORMATS = {", '    "toy": Format("toy", (".toy",)),')

    done = extended.feedrate("report", FOLDER / "demo.json", "--format", "toy")
    assert done.stdout.startswith("TOY Input-bound: a 25.0 ms step waits"), done.stderr
    assert "Stages: 4" in done.stdout

    (saved := extended.folder / "out.toy").write_text("TOY earlier")
    assert extended.feedrate("report", FOLDER / "demo.json", "-o", saved).returncode == 0
    assert saved.read_text() == done.stdout

    done = extended.python("-c", EVERY_KIND, *(FOLDER / f"{name}.json" for name in NAMES))
    assert done.stdout.count("TOY ") == len(NAMES), done.stderr
