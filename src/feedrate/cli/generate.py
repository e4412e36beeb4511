"""TEMPORARY: delete this file, once the tests in tests/datasets use feedrate.cli.app.app."""

from feedrate.cli.app import app

generate = next(each.callback for each in app.registered_commands if each.name == "generate")
