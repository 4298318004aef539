"""The console's fixed paths, which the guard and the templates also use."""

ROOT = "/ui"
# A page's path is `/ui/<workspace>/...`. A workspace's name is a slug, so none can be `-`.
SIGN_IN = f"{ROOT}/-/sign-in"
SIGN_OUT = f"{ROOT}/-/sign-out"
STATIC = f"{ROOT}/-/static"


def is_console(path: str) -> bool:
    """Tell whether a request's path belongs to the console."""
    return path == ROOT or path.startswith(f"{ROOT}/")
