"""`relay completion`."""

from typing import Literal

from relay_cli.flags import Switch
from relay_cli.main import create_app
from relay_cli.terminal import out, plain_text
from relay_proto.errors import InvalidRequest


def completion(shell: Literal["bash", "zsh", "fish"], /, *, install: Switch = False) -> None:
    """Print the script with which a shell completes commands and flags.

    Parameters
    ----------
    shell
        The shell that it is for.
    install
        Save it below your home instead, and have the shell read it as it starts.
    """
    app = create_app()
    if not install:
        print(app.generate_completion(shell=shell))
        return
    try:
        script = app.install_completion(shell=shell)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {error.filename}: {error.strerror}.") from None
    out.print(plain_text(f"Wrote {script}. It takes effect in your next shell."))
