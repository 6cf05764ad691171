"""Reading dates that are spelled in only one possible way, such as 2024/10/13 or "13 Oct 2024".

A date is beyond doubt if its year has four digits, and either comes first or stands beside a
month's name. Other spellings, such as 01/02/2024, are never read. That holds for 31/12/2024 too, or
a model would accept some rows of a column and refuse others.
"""

import datetime
import re

from dateutil import parser  # type: ignore[import-untyped]

# dateutil reads nearly anything as a date, so these patterns decide what it is asked.
MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_YEAR = r"((1[6-9]|2[0-2])\d\d|9999)"  # other numbers are more likely codes, as in "MAR-0042"
_DAY = r"\d\d?(st|nd|rd|th)?"
_WEEKDAY = r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?,? +"
_GAP = r"[-/., ]+"
_DATES = (
    rf"{_YEAR}(?P<separator>[-/.])\d\d?(?P=separator)\d\d?",  # 2024/10/13
    rf"{_YEAR}{_GAP}{MONTH}{_GAP}{_DAY}",  # 2024-Oct-13
    rf"{_DAY}({_GAP})?{MONTH}({_GAP})?{_YEAR}",  # 13 Oct 2024, 13OCT2024
    rf"{MONTH}{_GAP}({_DAY}{_GAP})?{_YEAR}",  # Oct 13, 2024; Oct 2024
)
# A zone's abbreviation is left out, as "CST" and "IST" each stand for several.
_TIME = r"[T, ]+\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?( ?(Z|UTC|GMT|[-+]\d\d:?\d\d))?"
_BEYOND_DOUBT = re.compile(rf"({_WEEKDAY})?({'|'.join(_DATES)})({_TIME})?", re.IGNORECASE)
_FIRST_OF_A_MONTH = datetime.datetime(2000, 1, 1)  # or dateutil would fill in today's day


def spelled_date(text: str) -> datetime.datetime | None:
    """Return the date that `text` spells beyond doubt, or else None."""
    if not _BEYOND_DOUBT.fullmatch(text.strip()):
        return None
    try:
        # Without `tzinfos`, "GMT" would be the machine's own zone wherever that has this name.
        return parser.parse(text, default=_FIRST_OF_A_MONTH, tzinfos=lambda _name, offset: offset)
    except (ValueError, OverflowError):  # such as a thirteenth month
        return None
