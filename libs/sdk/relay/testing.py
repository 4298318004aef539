"""Testing a flow with no server, no network and no cost."""

from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable

from relay_flows import ids
from relay_harness.providers.base import (
    ALL_CAPABILITIES,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_proto.faults import did_you_mean
from relay_proto.runs.failures import FailureCode, StepFailureError

__all__ = ["InvocationContext", "InvocationRequest", "InvocationResponse", "MockProvider"]

Responder = Callable[
    [InvocationRequest, InvocationContext], InvocationResponse | Awaitable[InvocationResponse]
]


class MockProvider(Provider):
    """Answers each step as it is told to. A step with no response fails.

    A step in a body goes by its own name (`review`), or by its id (`fix[1].review`).
    """

    capabilities = ALL_CAPABILITIES

    def __init__(
        self, responses: Mapping[str, InvocationResponse | Responder], name: str = "mock"
    ) -> None:
        self.name, self._responses = name, responses

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        name = ids.name_of(context.step_id)
        given = self._responses.get(context.step_id, self._responses.get(name))
        if given is None:
            message = f"The mock has no response for {name!r}.{did_you_mean(name, self._responses)}"
            raise StepFailureError(message, FailureCode.MISSING_VALUE)
        made = given(request, context) if callable(given) else given
        response = await made if isawaitable(made) else made
        if not isinstance(response, InvocationResponse):
            raise StepFailureError(
                f"The mock's response for {name!r} is a {type(response).__name__}. "
                "Give an InvocationResponse(text=...)."
            )
        return response.model_copy(update={"model": response.model or self.name})
