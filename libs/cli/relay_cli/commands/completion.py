"""`relay completion`, which sets a shell up to complete commands and flags."""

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
        The shell to complete in.
    install
        Save the script below your home folder, and have the shell load it as it starts. Install it
        again after an upgrade.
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
