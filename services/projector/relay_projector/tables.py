"""The read models. An event sets only the columns that it knows, so most of them are optional."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import JSON, BigInteger, DateTime, Index, column
from sqlmodel import Field, SQLModel


class Moment(DateTime):
    def __init__(self) -> None:
        super().__init__(timezone=True)


class RunRow(SQLModel, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_newest", "position"),
        Index("runs_newest_in_workspace", "workspace", "position"),
        Index("runs_by_status", "workspace", "status", "position"),
        Index("runs_by_flow", "workspace", "flow", "position"),
        Index("runs_by_flow_and_status", "workspace", "flow", "status", "position"),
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


class HourlyCostRow(SQLModel, table=True):
    __tablename__ = "hourly_costs"

    workspace: str = Field(primary_key=True)
    hour: datetime = Field(primary_key=True, sa_type=Moment)
    nano_usd: int = Field(sa_type=BigInteger)
    """The known cost of the attempts that were reported in it. Whole, so that sums are exact."""


class AgentRow(SQLModel, table=True):
    __tablename__ = "agents"
    __table_args__ = (
        Index("agents_newest", "position"),
        Index("agents_newest_in_workspace", "workspace", "position"),
    )

    stream: str = Field(primary_key=True)
    position: int | None = Field(sa_type=BigInteger)
    workspace: str | None
    id: str | None
    name: str | None
    cli: str | None
    runtime: str | None
    model: str | None
    status: str | None
    parent: str | None
    exit_code: int | None
    spawned_at: datetime | None = Field(sa_type=Moment)
    ended_at: datetime | None = Field(sa_type=Moment)
    in_step: bool | None
    """It or an ancestor was spawned by an `agent` step, whose cost includes its own."""


class TurnRow(SQLModel, table=True):
    __tablename__ = "turns"

    stream: str = Field(primary_key=True)
    version: int = Field(primary_key=True)
    status: str
    input: str | None = Field(sa_type=JSON)
    """A `Content`. Likewise `reply`."""
    reply: str | None = Field(sa_type=JSON)
    error: str | None
    spend: str = Field(sa_type=JSON)
    started_at: datetime = Field(sa_type=Moment)
    ended_at: datetime = Field(sa_type=Moment)


class MessageRow(SQLModel, table=True):
    __tablename__ = "messages"
    __table_args__ = (
        Index("messages_in_order", "workspace", "position"),
        Index("messages_by_address", "workspace", "address", "position"),
    )

    workspace: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    position: int = Field(sa_type=BigInteger)
    sender: str
    sender_id: str
    address: str
    thread: str | None
    mode: str
    text: str | None
    blob: str | None
    time: datetime = Field(sa_type=Moment)


class DeliveryRow(SQLModel, table=True):
    __tablename__ = "deliveries"
    __table_args__ = (
        Index(
            *("deliveries_open", "workspace", "state", "recipient_id", "position"),
            postgresql_where=column("state") != "confirmed",
        ),
    )

    workspace: str = Field(primary_key=True)
    message_id: str = Field(primary_key=True)
    recipient_id: str = Field(primary_key=True)
    position: int | None = Field(sa_type=BigInteger)
    """Of the message."""
    recipient: str | None
    state: str | None
    reason: str | None
    resent_as: str | None


class RelayRow(SQLModel, table=True):
    __tablename__ = "relays"
    __table_args__ = (
        Index("relays_newest", "position"),
        Index("relays_newest_in_workspace", "workspace", "position"),
    )

    stream: str = Field(primary_key=True)
    position: int | None = Field(sa_type=BigInteger)
    workspace: str | None
    id: str | None
    title: str | None
    agent_a: str | None
    """Its name. Likewise `agent_b`."""
    agent_b: str | None
    status: str | None
    stalled: bool | None
    round_limit: int | None
    created_at: datetime | None = Field(sa_type=Moment)


class RelayTurnRow(SQLModel, table=True):
    __tablename__ = "relay_turns"

    stream: str = Field(primary_key=True)
    turn: int = Field(primary_key=True)
    seat: str
    message: str
    questions: str = Field(sa_type=JSON)
    answers: str = Field(sa_type=JSON)
    converged: bool
    time: datetime = Field(sa_type=Moment)


TABLES = SQLModel.metadata.tables


class RowChange(NamedTuple):
    """Sets `columns` in a row, and makes the row if there is none."""

    table: str
    key: tuple[Any, ...]
    columns: dict[str, Any]
    adds: bool = False
    """Its whole numbers are added to the row's. Each event is handled once, with its position."""
