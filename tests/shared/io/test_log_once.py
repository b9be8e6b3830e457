import logging

from dares.shared.errors import ServiceError
from dares.shared.io.faults import log_once


def test_each_fault_is_logged_once_and_only_an_unforeseen_one_with_its_traceback(caplog):
    trouble = ""
    for error in ServiceError("away"), ServiceError("away"), MemoryError(), MemoryError():
        trouble = log_once(logging.getLogger(__name__), "it waits", error, trouble)
    assert trouble == "MemoryError"  # which has no message, and must not pass for no trouble
    logged = [(record.message, bool(record.exc_info)) for record in caplog.records]
    assert logged == [("it waits: away", False), ("it waits: MemoryError", True)]


def test_a_fault_is_the_same_while_only_an_amount_in_it_changes(caplog):
    trouble = None
    for cause in "9.5 MB queued", "1,024.0 MB queued", "answered 404", "answered 503":
        trouble = log_once(logging.getLogger(__name__), "it waits", ServiceError(cause), trouble)
    assert [r.args[1] for r in caplog.records] == ["9.5 MB queued", "answered 404", "answered 503"]
