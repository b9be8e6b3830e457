import logging

from dares.server.hosting.faults import log_once
from dares.shared.errors import ServiceError


def test_each_fault_is_logged_once_and_only_an_unforeseen_one_with_its_traceback(caplog):
    trouble = ""
    for error in ServiceError("away"), ServiceError("away"), MemoryError(), MemoryError():
        trouble = log_once(logging.getLogger(__name__), "it waits", error, trouble)
    assert trouble == "MemoryError"  # which has no message, and must not pass for no trouble
    logged = [(record.message, bool(record.exc_info)) for record in caplog.records]
    assert logged == [("it waits: away", False), ("it waits: MemoryError", True)]
