"""Recognising tags, text, vectors and dates from a column's name and a sample of its values."""

import re
from collections.abc import Sequence

from coclick.feature_types.tags import SEPARATORS
from coclick.feature_types.vector import MAX_VECTOR_LENGTH
from coclick.spec.features import identifier_of

MIN_SHARE = 0.95
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
ISO_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?([T ][\d:.]+ ?(Z|UTC|[-+]\d\d:?(\d\d)?)?)?"
RANGE = r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)"  # such as [10,100)
EPOCH = r"1\d{9}(\d{3})?"
# The last word of a name.
DATE_NAMES = ("at", "date", "time", "timestamp", "ts", "dt")
TAG_NAMES = ("tag", "tags", "genre", "genres", "keywords", "labels", "categories", "topics", "interests")
TEXT_NAMES = ("title", "name", "description", "caption", "headline", "summary", "overview", "text")


def recognise(name: str, values: Sequence[str]) -> str | None:
    """The type of a column with these non-empty cells, or None if it is a plain number or category."""
    word = identifier_of(name).rpartition("_")[2]

    def mostly(pattern: str) -> bool:
        return sum(bool(re.fullmatch(pattern, value, re.DOTALL)) for value in values) >= MIN_SHARE * len(values)

    if not values:
        return None
    if mostly(ISO_DATE) or (word in DATE_NAMES and mostly(EPOCH)):
        return "date"
    if _is_vector(values):
        return "vector"
    lists = [re.split(SEPARATORS, value) for value in values]
    parts = [part.strip() for each in lists for part in each]
    several = sum(len(each) > 1 for each in lists)
    # A title may have commas too, but its parts are not shared with other titles.
    are_shared = several >= len(values) / 10 and len(set(parts)) <= len(parts) / 2 and not mostly(r"\D?[\d.,]+\W*")
    if any(re.fullmatch(RANGE, value) for value in values):
        return None
    are_numbered = mostly(r"\d+(,\d+)*") and any(re.fullmatch(r"\d+(,\d+)+,\d\d?", value) for value in values)
    if mostly(r"\[.*\]") or are_numbered or (several and word in TAG_NAMES) or (are_shared and word not in TEXT_NAMES):
        return "tags"
    is_wordy = sum(len(value.split()) for value in values) >= 3 * len(values)
    is_varied = len(set(values)) > len(values) / 2 and not mostly(r"[\W\d]+")
    return "text" if is_varied and (is_wordy or word in TEXT_NAMES) else None


def list_or_decimal(values: Sequence[str]) -> str | None:
    """A cell such as 3,17, if what follows the commas also stands alone in other cells, as the tags of lists would."""
    pairs, cells = [value for value in values if re.fullmatch(r"\d+,\d+", value)], set(values)
    return pairs[0] if sum(pair.partition(",")[2] in cells for pair in pairs) > len(pairs) / 2 else None


def _is_vector(values: Sequence[str]) -> bool:
    """Lists of whole numbers are ids, and two numbers without brackets may be one with a decimal comma."""
    lists = [re.findall(r"[^\s\[\](){}|;,]+", value) for value in values[:100]]
    length = len(lists[0])
    fits = [len(each) == length and all(re.fullmatch(NUMBER, part) for part in each) for each in lists]
    has_fractions = sum("." in part for each in lists for part in each) > length * len(lists) / 2
    shortest = 2 if values[0][0] in "[({" else 4
    return shortest <= length <= MAX_VECTOR_LENGTH and has_fractions and sum(fits) >= MIN_SHARE * len(lists)
