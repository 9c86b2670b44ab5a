"""This module finds the codes in an error's text: HTTP statuses, errnos, SQLSTATEs, exit statuses and the like.

A number is a code only where the words around it say so. Any other may be an id or an amount. Only the text is used,
because that is all that a remote worker or a stored failure has.
"""

import re
from functools import cache
from http import HTTPStatus
from itertools import dropwhile
from typing import Final

from duly.model.notes import Error

_CAUSE: Final = "\nThe above exception was the direct cause of the following exception:\n"
_MOST_CAUSES: Final = 3
_URL_OR_PATH: Final = r"""(?:://|(?<![^\s'"])/)[^\s'"]+"""

_IS: Final = r"""["']?[ :=(\[#]{1,4}["']?"""  # what stands between a name and its value
_ENDS: Final = r"(?![\w%/@]|[.,:-]\d)"  # the number is not the start of an id, an amount or an address
_NUMBER: Final = rf"(-?\d{{1,5}}|0x[0-9a-f]{{1,8}}){_ENDS}"
_STATUS: Final = rf"([1-5]\d\d){_ENDS}"
_FAILURE: Final = rf"({'|'.join(str(status.value) for status in HTTPStatus if status >= 400)}|52\d){_ENDS}"
_PHRASES: Final = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400)
_LINKING_WORDS: Final = "for|from|on|at|in|to|when|while|after|and|with|error|status|response"
_COUNTS_NOTHING: Final = rf"(?! (?!(?:{_LINKING_WORDS})\b)(?-i:[a-z]))"  # as the number does in "returned 500 rows"

# Each wording has one group, which is the code. It is sought in "Type: message", at each word and each capital letter.
_WORDINGS: Final = (
    # HTTP 503; HTTP Error 503 (urllib); HTTP/1.1 503; <HttpError 503 when (Google)
    rf"http(?:/[\d.]{{1,3}}| ?error)?{_IS}{_STATUS}",
    # 503 Server Error (requests); 503, message= (aiohttp); too many 503 error responses (urllib3)
    rf"{_STATUS}(?: (?:client|server) error|, message=| error responses)",
    # Server error '503 Service Unavailable' (httpx)
    rf"(?:error|response) '{_STATUS}",
    # the gateway answered 503
    rf"(?:returned|answered|responded|replied|failed with)(?: with)?(?: an?)? {_FAILURE}{_COUNTS_NOTHING}",
    # An error occurred (SlowDown) when calling (boto)
    r"error occurred \(([\w.]{1,80})\) when",
    # status = StatusCode.UNAVAILABLE (gRPC)
    r"statuscode\.(\w{1,40})",
    # status_code=503; exit status 2 (subprocess); Error code: 429; returncode=1; [Errno 111]; [WinError 5]
    rf"(?:status|error|exit|return|response|http|with)[ _-]?code{_IS}{_NUMBER}",
    rf"(?:exit[ _]?status|errno|winerror){_IS}{_NUMBER}",
    rf"(?:status|exited(?: with)?|signal){_IS}{_NUMBER}{_COUNTS_NOTHING}",
    rf"(?<!\w )code{_IS}{_FAILURE}",
    # Error 111 connecting to (redis-py); os error 2
    rf"error {_NUMBER}",
    # died with <Signals.SIGKILL: 9> (subprocess)
    r"signals\.(sig\w{1,10})",
    # SQLSTATE 40001; SQLSTATE[40P01]
    rf"(?:sql[ _]?state|pgcode){_IS}([0-9a-z]{{5}})\b",
    # ORA-00060
    r"((?:ora|dpy|pls|tns)-\d{4,5}):",
    # ConnectionResetError(104, 'reset'); OperationalError: (1213, 'Deadlock') (MySQL); (550, b'No user') (smtplib)
    r"(?<!key)(?:error|exception|refused)(?:: |\) )?\('?(-?\d{1,5}|(?-i:[0-9A-Z]{3}\d\d))'?, b?['\"]",
    # 1213 (40001): Deadlock (MySQL Connector)
    r"(\d{4}) \([0-9a-z]{5}\):",
    # (psycopg2.errors.DeadlockDetected) (SQLAlchemy)
    r"psycopg2\.errors\.(\w{1,80})\)",
    # ApiException: (503); HTTPException: 503: try later; ServerError: 503 GET
    rf"(?:http|api|status|response|request|client|server)(?:error|exception): \(?{_FAILURE}{_COUNTS_NOTHING}",
    rf"systemexit: {_NUMBER}",
    # 503 Service Unavailable
    rf"{_FAILURE}[ :(-]{{1,3}}(?-i:{_PHRASES})\b",
)


def codes_of(error: Error) -> list[str]:
    """Return the distinct codes in an error's message, and in those of the errors that it was raised from."""
    causes = error.traceback.split(_CAUSE)[:-1][-_MOST_CAUSES:]
    text = "\n".join([str(error), *map(_last_message, causes)])
    words = re.sub(_URL_OR_PATH, "", text)
    return sorted({found[found.lastindex or 0].upper() for found in _pattern().finditer(words)})


def _last_message(traceback: str) -> str:
    """Return the "Type: message" that ends a traceback. It follows the frames, whose lines are indented."""
    lines = traceback.rpartition('\n  File "')[2].splitlines()
    return "\n".join(dropwhile(lambda line: line.startswith(" ") or '", line ' in line, lines))


@cache
def _pattern() -> re.Pattern[str]:
    """Compile the wordings at the first death, so that importing duly does not pay for it."""
    return re.compile(rf"(?:\b|(?-i:(?=[A-Z])))(?:{'|'.join(_WORDINGS)})", re.IGNORECASE)
