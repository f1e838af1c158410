"""Loaded by schemathesis: right answers that no schema can lead it to expect."""

import json

import schemathesis
from schemathesis.core.failures import AcceptedNegativeData
from schemathesis.openapi.checks import RejectedPositiveData


def is_bad_key(answer):
    return isinstance(answer, dict) and answer.get("type") == "urn:seawall:problem:bad-key"


@schemathesis.hook
def filter_failure(_context, failure, _case, response):
    """Whether the failure stands."""
    if isinstance(failure, RejectedPositiveData):
        # A key's format is its table's, as are the names in a select, and one schema describes all tables.
        answer = json.loads(response.content)
        return not (is_bad_key(answer) or answer.get("detail", "").startswith("select: "))
    if isinstance(failure, AcceptedNegativeData) and response.content.startswith(b"["):
        # A partial batch refuses a bad id in that id's place, under a 200.
        return not any(map(is_bad_key, json.loads(response.content)))
    return True
