"""Makes one signed request to a webhook, as Standard Webhooks describes it.

`relay_projector.webhooks` decides what to send, and when to try again.
"""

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
    """What came of one request."""

    status: int | None
    """The HTTP status, or None if no answer came."""
    summary: str
    """What happened, in a sentence for the webhook's `last_error`."""
    retry_after: str


class WebhookClient:
    """The HTTP client for one webhook's URL."""

    def __init__(self, url: str, secret: str) -> None:
        self._url = url
        self._signer = Webhook(secret)
        self._client = httpx2.AsyncClient(timeout=None, mounts=UNPROXIED)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._client.aclose()

    async def post(self, id: str, body: bytes) -> WebhookResponse:
        """Sign and send one event. Follow no redirect, and raise no network error."""
        now = datetime.now(UTC)
        headers = {
            "Content-Type": STRUCTURED_MEDIA_TYPE,
            "User-Agent": f"relay/{__version__}",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(id, now, body),
        }
        status = None
        retry_after = ""
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                status = response.status_code
                retry_after = response.headers.get("retry-after", "")
                # A short body is read to its end, so that the connection can be used again.
                async for _ in response.aiter_raw():
                    if response.num_bytes_downloaded > 64 * KIB:
                        break
        except TimeoutError:
            trouble = f"It gave no answer in {ANSWER_SECONDS} s."
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            trouble = f"It could not be reached ({type(error).__name__})."
        return WebhookResponse(status, f"It answered {status}." if status else trouble, retry_after)
