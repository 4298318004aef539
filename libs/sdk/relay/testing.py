"""Test a flow with no server, no network and no cost.

Register a `MockProvider` in a `ProviderRegistry`, and pass the registry to `create_orchestrator`.
The flow then runs in your own process, and its scripts really run.
"""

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
"""A function, sync or async, that makes the response to one call of a prompt step."""


class MockProvider(Provider):
    """A provider that answers each prompt step as it is told to.

    A step with no response fails. Select the provider with `flag_provider="mock"`.

    Args:
        responses: The response for each step: an `InvocationResponse`, or a function of the request
            and the context that returns one, and may be async. A step in a loop or a map goes by
            its name (`review`), or by its id (`fix[1].review`), which takes precedence.
        name: The name under which the provider is registered.
    """

    capabilities = ALL_CAPABILITIES

    def __init__(
        self, responses: Mapping[str, InvocationResponse | Responder], name: str = "mock"
    ) -> None:
        self.name = name
        self._responses = responses

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        """Return the response that was given for the context's step."""
        name = ids.name_of(context.step_id)
        given = self._responses.get(context.step_id, self._responses.get(name))
        if given is None:
            message = f"The mock has no response for {name!r}.{did_you_mean(name, self._responses)}"
            raise StepFailureError(message, FailureCode.MISSING_VALUE)
        returned = given(request, context) if callable(given) else given
        response = await returned if isawaitable(returned) else returned
        if not isinstance(response, InvocationResponse):
            raise StepFailureError(
                f"The mock's response for {name!r} is a {type(response).__name__}. "
                "Give an InvocationResponse(text=...)."
            )
        return response.model_copy(update={"model": response.model or self.name})
