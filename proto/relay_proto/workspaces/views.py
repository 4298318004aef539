"""What an import answers."""

from relay_proto.model import Model

EXPORT_PATH, IMPORT_PATH = "/v1/export", "/v1/import"
MEDIA_TYPE = "application/octet-stream"
NAMED_RUNS = 100


class ImportReport(Model):
    workspace: str
    events: int
    blobs: int
    runs_under_way: int
    """They stand still until they are resumed or cancelled."""
    run_ids: tuple[str, ...]
    """Of the first hundred of those."""
    agents_released: int
    """They were live, and their processes did not travel."""
    schedules_off: tuple[str, ...]
    """The cron triggers. Each ticks again once it is removed and added."""
