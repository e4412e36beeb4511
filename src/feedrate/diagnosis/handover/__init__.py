"""Hand a fix over in the user's own terms: their script's flag, their line, and a patch.

`source_file` reads and edits their files, `value_trail` follows an argument's value back through
them, `written_fix` chooses the flags and the edits, and `drafts` puts those into the findings.
"""
