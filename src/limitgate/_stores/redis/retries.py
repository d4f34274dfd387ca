"""What becomes of a call that Redis did not run, or may not have.

It is sent again, or to another server, only after a reply which shows that it did nothing.
"""

from limitgate._stores.redis.failures import changed_nothing, failure_of
from limitgate._stores.redis.node import Node
from limitgate._stores.redis.routing import ANY_SLOT, Call, Routes
from limitgate._stores.remote import DECIDE, MAYBE_RAN, NOT_RUN, PEEK, Failure, Job


def reroute(routes: Routes, node: Node, call: Call, error: str) -> list[Call]:
    """Take in an error. Gives what to send in the next round."""
    # Some versions of Redis Enterprise put ERR before the code.
    code, _, detail = error.removeprefix("ERR ").partition(" ")
    if code == "NOSCRIPT":
        call.with_source = True
        return [call]
    if code in ("MOVED", "ASK") and node.address is not None:
        slot, _, place = detail.partition(" ")
        host, _, port = place.rpartition(":")
        target = routes.node_at((host or node.address[0], int(port)))
        call.slot, call.asking = int(slot), target if code == "ASK" else None
        if code == "MOVED":
            routes.moved(call.slot, target)
        return [call]
    if code == "CROSSSLOT" and call.slot == ANY_SLOT:
        routes.has_slots = True
        return routes.calls_for(call.jobs)
    if code == "TRYAGAIN":
        # While a slot moves, its keys are on two nodes, and can only be reached one by one.
        singly = [Job(job.operation, [item]) for job in call.jobs for item in job.items]
        return [Call(call.slot, [job]) for job in singly]
    failure = failure_of(node.name, error)
    if "READONLY" in error or "read-only" in error:
        if not call.met_replica:
            call.met_replica = True
            node.drop_connections()  # A new one may reach the new primary.
            return [call]
        node.mark_down(failure)
    elif error.endswith("(in SET)"):
        return _as_peeks(call, failure)
    give_up([call], NOT_RUN if failure.is_setup or changed_nothing(error) else MAYBE_RAN, failure)
    return []


def give_up(calls: list[Call], fate: int, failure: Failure) -> None:
    _mark([job for call in calls for job in call.jobs], fate, failure)


def _as_peeks(call: Call, failure: Failure) -> list[Call]:
    """What a server that takes no writes can still read is enough to refuse by."""
    _mark([job for job in call.jobs if job.operation != PEEK], NOT_RUN, failure)
    call.jobs = [Job(PEEK, job.items) for job in call.jobs if job.operation in (DECIDE, PEEK)]
    return [call] if call.jobs else []


def _mark(jobs: list[Job], fate: int, failure: Failure) -> None:
    for job in jobs:
        for item in job.items:
            if item.failure is None:
                item.fate, item.failure = fate, failure
