"""The console's addresses. A workspace's name is a slug, so none can be `-`."""

ROOT = "/ui"
SIGN_IN, SIGN_OUT, STATIC = f"{ROOT}/-/sign-in", f"{ROOT}/-/sign-out", f"{ROOT}/-/static"


def is_console(path: str) -> bool:
    return f"{path}/".startswith(f"{ROOT}/")
