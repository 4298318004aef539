"""A small ACP agent. Its argument is its `agentCapabilities`, and words in a prompt script it.

Its reply is all the requests that it has had, as JSON.
"""

import json
import sys
from pathlib import Path

OPTIONS = [
    {"optionId": kind, "kind": kind, "name": kind}
    for kind in ("allow_always", "allow_once", "reject_once")
]
MODELS = [{"id": "brain", "category": "model", "currentValue": "small"}]
requests = {}
cost = 0.0


class Refusal(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    return json.loads(input())


def update(kind, **fields):
    send(method="session/update", params={"update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def ask(call):
    send(id="q", method="session/request_permission", params={"toolCall": call, "options": OPTIONS})
    while (answer := receive()).get("id") != "q":
        pass
    return answer["result"]["outcome"].get("optionId")


def prompt(text):
    global cost
    if "DIE" in text:
        sys.exit(3)
    if "INVALID" in text:
        raise Refusal(-32602, "Invalid params")
    if "FAIL" in text or Path("down").exists():
        raise Refusal(500, "The model is down")
    if "THEN A LIMIT" in text and Path("until limited").exists():
        say("Working.\n")
        Path("until limited").read_text()  # A pipe, which the test closes.
        raise Refusal(429, "Out of quota")
    if Path("limited").exists():
        raise Refusal(429, "Out of quota")
    if "SPEND" in text:
        cost += 0.5
        update("usage_update", used=1, size=9, cost={"amount": cost, "currency": "USD"})
        say("Spent.\n")
        receive()  # It goes no further.
    if "STALL" in text:
        say("Thinking")
        receive(), receive()  # It misses the first cancel.
        return {"stopReason": "cancelled"}
    if "ASK" in text:
        name = "mcp__relay__send_message" if "RELAY" in text else "shell"
        call = {"toolCallId": "call", "title": "rm -r build", "name": name}
        if "BY ID" in text:
            update("tool_call", **call)
            call = {"toolCallId": "call", "title": None}
        if not (choice := ask(call)):
            return {"stopReason": "cancelled"}
        say(choice)
    else:
        say(json.dumps(requests))
    cost += 0.25
    update("usage_update", used=1, size=9, cost={"amount": cost, "currency": "USD"})
    usage = {"inputTokens": 10, "outputTokens": 2, "totalTokens": 12}
    return {"stopReason": "end_turn", "usage": usage}


def answer(method, params):
    requests[method] = params
    match method:
        case "initialize":
            return {"protocolVersion": 1, "agentCapabilities": json.loads(sys.argv[1])}
        case "session/new" if "--logged-out" in sys.argv:
            raise Refusal(-32000, "Authentication required")
        case "session/new":
            return {"sessionId": "new", "configOptions": MODELS}
        case "session/load" if params["sessionId"] == "earlier":
            say("What was said in an earlier life")
            return {"configOptions": MODELS}
        case "session/set_config_option" if params["value"] == "large":
            return {}
        case "session/prompt":
            return prompt(params["prompt"][-1]["text"])
    raise Refusal(-32602, "No such thing")


if __name__ == "__main__":
    print("A banner, which is not JSON", file=sys.stderr)
    while True:
        request = receive()
        if "id" in request and "method" in request:
            try:
                send(id=request["id"], result=answer(request["method"], request["params"]))
            except Refusal as refusal:
                send(id=request["id"], error={"code": refusal.args[0], "message": refusal.args[1]})
