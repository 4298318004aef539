"""The read models. An event sets only the columns that it knows, so most of them are optional."""

from datetime import datetime

from sqlalchemy import JSON, BigInteger, DateTime, Index
from sqlmodel import Field, SQLModel


class Moment(DateTime):
    def __init__(self) -> None:
        super().__init__(timezone=True)


class RunRow(SQLModel, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_newest", "position"),
        Index("runs_newest_in_workspace", "workspace", "position"),
    )

    stream: str = Field(primary_key=True)
    position: int | None = Field(sa_type=BigInteger)
    """Of its first event."""
    workspace: str | None
    run_id: str | None
    flow: str | None
    provider: str | None
    status: str | None
    steps_total: int | None
    started_at: datetime | None = Field(sa_type=Moment)
    ended_at: datetime | None = Field(sa_type=Moment)


class StepRow(SQLModel, table=True):
    __tablename__ = "steps"

    stream: str = Field(primary_key=True)
    step: str = Field(primary_key=True)
    status: str | None
    attempts: int | None


class CheckpointRow(SQLModel, table=True):
    __tablename__ = "checkpoints"

    stream: str = Field(primary_key=True)
    version: int = Field(primary_key=True)
    step: str
    status: str
    time: datetime = Field(sa_type=Moment)


class CostRow(SQLModel, table=True):
    __tablename__ = "costs"

    stream: str = Field(primary_key=True)
    step: str = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    spend: str = Field(sa_type=JSON)
    """A list of `Spend`, one for each model. A late report replaces it whole."""
    time: datetime = Field(sa_type=Moment)


TABLES = SQLModel.metadata.tables
