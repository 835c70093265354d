"""The value of --since."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from .._output import UsageError

UNITS = {
    "s|secs?|seconds?": "seconds",
    "m|mins?|minutes?": "minutes",
    "h|hrs?|hours?": "hours",
    "d|days?": "days",
    "w|weeks?": "weeks",
}
DAYS_BACK = {"today": 0, "yesterday": 1}


def parse_since(text: str) -> str:
    """The moment in the logs' own form, without its Z, so that it sorts before every record of that second."""
    with suppress(ValueError, OverflowError):
        return _moment(text.strip().lower()).astimezone(timezone.utc).replace(tzinfo=None).isoformat(timespec="seconds")
    raise UsageError(
        f"{text.strip()!r} is not a time; give an age (90m, 12h, 7d, 2w), a date (2026-01-31) or both date and time "
        "(2026-01-31T08:00)"
    )


def _moment(text: str) -> datetime:
    if text in DAYS_BACK:
        return datetime.now().replace(hour=0, minute=0, second=0) - timedelta(days=DAYS_BACK[text])
    for spellings, unit in UNITS.items():
        if age := re.fullmatch(rf"(?:(?:now)?-)?(\d+(?:\.\d+)?) *(?:{spellings})(?: ago)?", text):
            return datetime.now(timezone.utc) - timedelta(**{unit: float(age[1])})
    # Python 3.9 does not know Z.
    return datetime.fromisoformat(re.sub(r" ?(z|utc)$", "+00:00", text))
