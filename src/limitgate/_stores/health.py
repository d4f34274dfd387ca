"""Telling the metrics and the log that a remote store has failed, and when it is back."""

import logging
from typing import Final

from limitgate._core.logs import Notice, log
from limitgate._stores.fallback import Fallback
from limitgate._stores.remote import Failure, Job
from limitgate._stores.shm.views import TableStats

_MEANWHILE: Final = {
    "local": "this host counts on its own",
    "allow": "every request is admitted",
    "deny": "limited requests get 503",
}


class Health:
    def __init__(self, stats: TableStats, fallback: Fallback) -> None:
        self._stats = stats
        self._fallback = fallback
        #: Whether this process has logged a failure, and not yet its end.
        self.is_reported_out = False
        self._log_outage = Notice("%s Until it is back, %s.", every_s=10)
        self._log_setup = Notice("%s Until that is fixed, %s.", every_s=10, level=logging.ERROR)

    def report(self, failure: Failure, failed_jobs: int) -> None:
        self._stats.note_failure(failed_jobs)
        notice = self._log_setup if failure.is_setup else self._log_outage
        self.is_reported_out |= notice.due
        notice(str(failure), _MEANWHILE[self._fallback.on_store_error])

    def report_if_back(self, jobs: list[Job]) -> None:
        """A full Redis still reads and refuses, and one shard may answer while another is out."""
        has_written = any(item.is_applied for job in jobs for item in job.items)
        if has_written and self._stats.is_up():
            self.is_reported_out = False
            log.warning("Redis is back, and requests are counted there again.")
