"""One signed request to a webhook, as Standard Webhooks describes it."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple, Self

import httpx2
from standardwebhooks import Webhook

from relay_proto import __version__
from relay_proto.events.cloudevents import STRUCTURED_MEDIA_TYPE
from relay_proto.http import UNPROXIED
from relay_proto.limits import KIB

ANSWER_SECONDS = 15


class WebhookResponse(NamedTuple):
    status: int | None
    """None if none came."""
    said: str
    retry_after: str


class WebhookClient:
    def __init__(self, url: str, secret: str) -> None:
        self._url, self._signer = url, Webhook(secret)
        self._client = httpx2.AsyncClient(timeout=None, mounts=UNPROXIED)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._client.aclose()

    async def post(self, id: str, body: bytes) -> WebhookResponse:
        """No redirect is followed."""
        now = datetime.now(UTC)
        headers = {
            "Content-Type": STRUCTURED_MEDIA_TYPE,
            "User-Agent": f"relay/{__version__}",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(id, now, body),
        }
        status, retry_after = None, ""
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self._client.stream("POST", self._url, content=body, headers=headers) as answer,
            ):
                status, retry_after = answer.status_code, answer.headers.get("retry-after", "")
                async for _ in answer.aiter_raw():  # A short body is read, to keep the connection.
                    if answer.num_bytes_downloaded > 64 * KIB:
                        break
        except TimeoutError:
            trouble = f"It gave no answer in {ANSWER_SECONDS} s."
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            trouble = f"It could not be reached ({type(error).__name__})."
        return WebhookResponse(status, f"It answered {status}." if status else trouble, retry_after)
