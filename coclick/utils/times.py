from datetime import UTC, datetime, timedelta

UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def epoch_microseconds(time: datetime) -> int:
    return (time - UNIX_EPOCH) // timedelta(microseconds=1)


def from_epoch_microseconds(microseconds: int) -> datetime:
    return UNIX_EPOCH + timedelta(microseconds=microseconds)
