"""The tables of the read models, from which the gateway answers lists and reports.

`relay_projector.projections` says how each event changes them. An event sets only the columns that
it knows, so most columns are optional.
"""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import JSON, BigInteger, DateTime, Index, column
from sqlmodel import Field, SQLModel


class Timestamp(DateTime):
    """A time with its zone."""

    def __init__(self) -> None:
        super().__init__(timezone=True)


class RunRow(SQLModel, table=True):
    """A run."""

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
    """The position of the run's first event, by which lists are ordered."""
    workspace: str | None
    run_id: str | None
    flow: str | None
    provider: str | None
    status: str | None
    steps_total: int | None
    started_at: datetime | None = Field(sa_type=Timestamp)
    ended_at: datetime | None = Field(sa_type=Timestamp)


class StepRow(SQLModel, table=True):
    """The current status of one step of a run."""

    __tablename__ = "steps"

    stream: str = Field(primary_key=True)
    step: str = Field(primary_key=True)
    status: str | None
    attempts: int | None


class CheckpointRow(SQLModel, table=True):
    """The end of a step, by the version of the run at which it was stored."""

    __tablename__ = "checkpoints"

    stream: str = Field(primary_key=True)
    version: int = Field(primary_key=True)
    step: str
    status: str
    time: datetime = Field(sa_type=Timestamp)


class CostRow(SQLModel, table=True):
    """What one attempt has spent."""

    __tablename__ = "costs"

    stream: str = Field(primary_key=True)
    step: str = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    spend: str = Field(sa_type=JSON)
    """A list of `Spend`, one for each model. A late report replaces it whole."""
    time: datetime = Field(sa_type=Timestamp)


class HourlyCostRow(SQLModel, table=True):
    """What the runs of a workspace have spent in one hour."""

    __tablename__ = "hourly_costs"

    workspace: str = Field(primary_key=True)
    hour: datetime = Field(primary_key=True, sa_type=Timestamp)
    nano_usd: int = Field(sa_type=BigInteger)
    """The known cost of the attempts that reported in the hour. An integer, so sums are exact."""


class AgentRow(SQLModel, table=True):
    """An agent."""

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
    spawned_at: datetime | None = Field(sa_type=Timestamp)
    ended_at: datetime | None = Field(sa_type=Timestamp)
    in_step: bool | None
    """Whether an `agent` step spawned the agent or its ancestor, and so counts the agent's cost."""


class TurnRow(SQLModel, table=True):
    """One finished turn of an agent."""

    __tablename__ = "turns"

    stream: str = Field(primary_key=True)
    version: int = Field(primary_key=True)
    status: str
    input: str | None = Field(sa_type=JSON)
    """A `Content`, as is `reply`."""
    reply: str | None = Field(sa_type=JSON)
    error: str | None
    spend: str = Field(sa_type=JSON)
    started_at: datetime = Field(sa_type=Timestamp)
    ended_at: datetime = Field(sa_type=Timestamp)


class MessageRow(SQLModel, table=True):
    """A message. A long text is in the `blob`."""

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
    time: datetime = Field(sa_type=Timestamp)


class DeliveryRow(SQLModel, table=True):
    """The state of one message for one recipient."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index(
            "deliveries_open",
            "workspace",
            "state",
            "recipient_id",
            "position",
            postgresql_where=column("state") != "confirmed",
        ),
    )

    workspace: str = Field(primary_key=True)
    message_id: str = Field(primary_key=True)
    recipient_id: str = Field(primary_key=True)
    position: int | None = Field(sa_type=BigInteger)
    """The position of the message."""
    recipient: str | None
    state: str | None
    reason: str | None
    resent_as: str | None


class RelayRow(SQLModel, table=True):
    """A Relay."""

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
    """The agent's name, as is `agent_b`."""
    agent_b: str | None
    status: str | None
    stalled: bool | None
    round_limit: int | None
    created_at: datetime | None = Field(sa_type=Timestamp)


class RelayTurnRow(SQLModel, table=True):
    """One turn of a Relay's discussion."""

    __tablename__ = "relay_turns"

    stream: str = Field(primary_key=True)
    turn: int = Field(primary_key=True)
    seat: str
    message: str
    questions: str = Field(sa_type=JSON)
    answers: str = Field(sa_type=JSON)
    converged: bool
    time: datetime = Field(sa_type=Timestamp)


TABLES = SQLModel.metadata.tables


class RowChange(NamedTuple):
    """What a projection yields: set `columns` in a row, and create the row if there is none."""

    table: str
    key: tuple[Any, ...]
    columns: dict[str, Any]
    adds: bool = False
    """Whether the integers in `columns` are added to the row's.

    That is safe, since each event is handled once: the subscriber's position is stored in the same
    transaction.
    """
