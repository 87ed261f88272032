"""The whole queue at a glance, for dashboards and for Prometheus."""

from ...admin import doctor, metrics
from ...admin.status import RunnerInfo, TaskInfo
from ...api.queue import JobQueue
from ...engine.session import Session
from ..messages import Reply
from .parameters import Parameters
from .replies import data_reply, json_reply
from .shared import SharedRead


class Overview:
    """Answers `/api/overview` and `/metrics`, from one shared read of the queue."""

    def __init__(self) -> None:
        self._reading = SharedRead(lambda session: metrics.read(session.store))
        self._json = SharedRead(self._as_json)
        self._metrics = SharedRead(self._as_metrics)

    async def json(self, queue: JobQueue, given: Parameters) -> Reply:
        return await self._json.get(await queue.engine.opened())

    async def metrics(self, queue: JobQueue, given: Parameters) -> Reply:
        return await self._metrics.get(await queue.engine.opened())

    def forget(self) -> None:
        """Operators see their own changes at once."""
        for shared in (self._reading, self._json, self._metrics):
            shared.forget()

    async def _as_json(self, session: Session) -> Reply:
        reading = await self._reading.get(session)
        status = reading.status
        findings = await doctor.diagnose(session.store, status)
        return json_reply(
            {
                "now": status.now,
                "findings": [vars(each) | {"is_advice": each.is_advice} for each in findings],
                "tasks": [_task(session, task, reading.ages[task.id]) for task in status.tasks],
                "runners": list(map(_runner, status.runners)),
            }
        )

    async def _as_metrics(self, session: Session) -> Reply:
        text = metrics.exposition(await self._reading.get(session))
        return data_reply(text.encode(), {"Content-Type": metrics.CONTENT_TYPE})


def _task(session: Session, task: TaskInfo, age: float) -> dict[str, object]:
    shown = {name: value for name, value in vars(task).items() if name != "running"}
    return shown | {
        "defined": task.id in session.catalog.definitions,
        "oldest_queued": age,
        "running_since": min((claim.since for claim in task.running), default=None),
        "stuck": sum(claim.stuck for claim in task.running),
    }


def _runner(runner: RunnerInfo) -> dict[str, object]:
    own = {name: value for name, value in vars(runner).items() if name != "report"}
    return own | vars(runner.report)
