"""Keep credentials out of runs, which people share. docs/secrets.md gives the rule.

Other packages use only `redaction`, which works in two steps. `arguments` goes through all that
the user gave, keeps what is known to be harmless, and lists what it hid. `quotations` then takes
those values, and whatever else looks like a credential, out of every text. Both ask `spelling`
whether a word is an ordinary one.
"""
