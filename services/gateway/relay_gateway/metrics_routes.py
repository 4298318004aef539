"""The owner's way to the metrics. `RELAY_METRICS_TOKEN` is answered before any route."""

from fastapi import APIRouter, Response

from relay_gateway.calls import CalledForTheStack

router = APIRouter(include_in_schema=False)


@router.get("/metrics")
async def metrics(call: CalledForTheStack) -> Response:
    return await call.platform.metrics()
