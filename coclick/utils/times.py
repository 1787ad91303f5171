from datetime import UTC, date, datetime, timedelta

UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def epoch_microseconds(time: datetime) -> int:
    return (time - UNIX_EPOCH) // timedelta(microseconds=1)


def from_epoch_microseconds(microseconds: int) -> datetime:
    return UNIX_EPOCH + timedelta(microseconds=microseconds)


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def shifted(day: date, offsets: range) -> list[date]:
    return [day + timedelta(days=offset) for offset in offsets]
