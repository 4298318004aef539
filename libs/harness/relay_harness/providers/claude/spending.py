"""What Claude's events, or the lines of its transcript, say that it has spent."""

from relay_harness.providers.vendor_cli import Event
from relay_proto.spend import Spend, Usage

SYNTHETIC = "<synthetic>"
"""The model of a message that Claude made up itself, to carry an error."""

_TOKENS = {
    "input_tokens": ("input_tokens", "inputTokens"),
    "output_tokens": ("output_tokens", "outputTokens"),
    "cache_read_tokens": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_creation_tokens": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}
"""What each field of `Usage` is called in a message, and in a result."""


class Spending:
    def __init__(self) -> None:
        self._billed: list[Spend] = []
        self._unbilled: dict[str, Spend] = {}
        """By message, for the calls since the last result."""

    @property
    def parts(self) -> list[Spend]:
        return [*self._billed, *self._unbilled.values()]

    def read(self, event: Event) -> bool:
        """Whether it told of any tokens."""
        match event:
            case {"type": "stream_event", "event": {"message": dict(message)}}:
                return self._count(message)
            case {"event": {"usage": usage}, "api_message_id": str(id)} if id in self._unbilled:
                return self._count({"id": id, "model": self._unbilled[id].model, "usage": usage})
            case {"type": "assistant", "message": dict(message)}:
                return self._count(message)
            # The other totals of a result cover the whole conversation, earlier attempts included.
            case {"type": "result", "model_usage_since_last_result": dict(models)} if models:
                self._billed += [_billed(model, used) for model, used in models.items()]
                self._unbilled.clear()
                return True
        return False

    def _count(self, message: Event) -> bool:
        """A message reports its tokens several times, and each count only grows."""
        match message:
            case {"id": str(id), "model": str(model), "usage": dict(counts)} if model != SYNTHETIC:
                old = self._unbilled.get(id) or Spend(model=model)
                new = {
                    name: max(getattr(old.usage, name), counts.get(key) or 0)
                    for name, (key, _) in _TOKENS.items()
                }
                kept_1h = (counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
                self._unbilled[id] = Spend(
                    model=model,
                    usage=Usage(**new),
                    cache_1h_tokens=max(old.cache_1h_tokens, kept_1h),
                )
                return True
        return False


def _billed(model: str, used: Event) -> Spend:
    usage = Usage(**{name: used.get(key) or 0 for name, (_, key) in _TOKENS.items()})
    guessed = used.get("costBasis") == "unknown"
    return Spend(
        model=model,
        usage=usage,
        cost_usd=used.get("costUSD"),
        estimated=guessed,
        cache_1h_tokens=used.get("cacheCreationEphemeral1hInputTokens") or 0,
    )
