"""Files that spawners on one host share. Each appears whole, by a rename, or not at all."""

import shutil
import tempfile
import zipfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from relay_host.syncing import sync_file, sync_path
from relay_proto.limits import limits
from relay_proto.runs.failures import FailureCode, StepFailureError


def place(path: Path, data: bytes, drafts: Path, sync: bool = False) -> None:
    """`drafts` is a folder on the same disk, where no step looks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=drafts, delete=False) as file:
        file.write(data)
        if sync:
            file.flush()
            sync_file(file.fileno())
    Path(file.name).replace(path)
    if sync:
        sync_path(path.parent)


def unpack(bundle: bytes | None, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f"{folder.name}."))
    try:
        if bundle:
            _extract(bundle, draft)
        with suppress(OSError):  # Another spawner was first.
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _extract(bundle: bytes, into: Path) -> None:
    try:
        with zipfile.ZipFile(BytesIO(bundle)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits().bundle_bytes:
                message = f"The flow's bundle unpacks to more than {limits().cite('bundle_bytes')}."
                raise StepFailureError(message, FailureCode.LIMIT_EXCEEDED)
            for member in archive.infolist():
                path = Path(archive.extract(member, into))
                if member.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except zipfile.BadZipFile as error:
        raise StepFailureError(f"The flow's bundle is not a zip file: {error}.") from None
