"""A provider in a package of its own, which uses only what `import relay` offers."""

from relay import InvocationResponse, Provider


class ShoutProvider(Provider):
    name = "shout"

    async def invoke(self, request, context):
        return InvocationResponse(text=request.prompt.upper(), model="loud", cost_usd=0.25)
