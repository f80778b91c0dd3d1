"""The typed records that travel in marks with a reserved name, for a sink or a store to read."""

from spanloom._schema.records import (
    ExchangeRecord,
    HeartbeatRecord,
    LabelsRecord,
    LossRecord,
    MediaRecord,
    RepeatRecord,
    ScoreRecord,
    TypedRecord,
    is_reserved_name,
    record_type,
)

__all__ = [
    "ExchangeRecord",
    "HeartbeatRecord",
    "LabelsRecord",
    "LossRecord",
    "MediaRecord",
    "RepeatRecord",
    "ScoreRecord",
    "TypedRecord",
    "is_reserved_name",
    "record_type",
]
