"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.model.secrets.redaction import SHORTEST_TAGGED as SHORTEST_TAGGED
from feedrate.model.secrets.redaction import MOST_PASSES as MOST_PASSES
from feedrate.model.secrets.redaction import T as T
from feedrate.model.secrets.redaction import _MESSAGES as _MESSAGES
from feedrate.model.secrets.redaction import _FIXED as _FIXED
from feedrate.model.secrets.redaction import redact_run as redact_run
from feedrate.model.secrets.redaction import _redacted as _redacted
from feedrate.model.secrets.redaction import redact_text as redact_text
from feedrate.model.secrets.redaction import redact_source as redact_source
from feedrate.model.secrets.redaction import redact_settings as redact_settings
from feedrate.model.secrets.redaction import redact_sweep as redact_sweep
from feedrate.model.secrets.redaction import with_texts as with_texts
from feedrate.model.secrets.redaction import _settled as _settled
from feedrate.model.secrets.redaction import _hidden as _hidden
from feedrate.model.secrets.redaction import _setting as _setting
from feedrate.model.secrets.redaction import _tagged as _tagged
from feedrate.model.secrets.redaction import _changed as _changed
from feedrate.model.secrets.redaction import _open_fields as _open_fields
from feedrate.model.secrets.redaction import _is_fixed as _is_fixed
__all__ = ['SHORTEST_TAGGED', 'MOST_PASSES', 'T', '_MESSAGES', '_FIXED', 'redact_run', '_redacted', 'redact_text', 'redact_source', 'redact_settings', 'redact_sweep', 'with_texts', '_settled', '_hidden', '_setting', '_tagged', '_changed', '_open_fields', '_is_fixed']
