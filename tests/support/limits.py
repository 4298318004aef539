"""Rules with which the scripted model answers as each vendor does at a usage limit."""

import time


def claude_limit_headers(seconds, **more):
    limit = {"status": "rejected", "representative-claim": "five_hour", **more}
    limit["reset"] = str(int(time.time() + seconds))
    return {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}


def limit_rule(vendor, contains, seconds):
    rule = {"contains": contains, "status": 429}
    if vendor == "claude":
        return rule | {"headers": claude_limit_headers(seconds)}
    if vendor == "codex":
        resets_at = int(time.time() + seconds)
        return rule | {"error": {"type": "usage_limit_reached", "resets_at": resets_at}}
    if vendor == "gemini":
        wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{seconds}s"}
        message = f"You exceeded your current quota. Please retry in {seconds}s."
        return rule | {"error": {"message": message, "details": [wait]}}
    return rule | {"headers": {"retry-after": str(seconds)}}
