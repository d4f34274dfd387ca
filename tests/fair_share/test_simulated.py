"""What fair share promises, in a seeded simulation. Backends serve 100 requests a second."""

import pytest

from tests.fair_share.simulation import Simulation, constant, exponential, mixed

IDLE_S = 0.02
STEADY = constant(IDLE_S)
GATE, INSIDE = {"workers": 2}, {"workers": 2, "is_inside": True}
both = pytest.mark.parametrize("where", [GATE, INSIDE], ids=["gate", "sync workers"])


def crowded(load, size=2, service_s=STEADY, **options):
    """Four light keys ask for 12 a second, and three heavy ones for the rest of `load(now)`."""
    simulation = Simulation(size, service_s, **options).client("light", 12, keys=4)
    return simulation.client("heavy", lambda now: 100 * load(now) - 12, keys=3)


@pytest.mark.parametrize(("load", "workers"), [(2, 1), (3, 8), (10, 2)])
def test_the_gate_passes_what_the_backend_can_serve_and_all_that_light_keys_ask(load, workers):
    run = crowded(lambda now: 0.6 if now < 2 else load, workers=workers).run(9)
    assert run.goodput(start=3) >= 97
    assert run.served("light") == 1
    assert run.p99_s("light", start=3) <= 3 * (IDLE_S + 0.001)


def test_sync_workers_shed_their_own_backlog():
    run = crowded(lambda now: 0.6 if now < 2 else 3, **INSIDE).run(12)
    assert run.goodput(start=4) >= 94
    assert run.served("light") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "service_s"),
    [(2, STEADY), (2, exponential(0.02)), (2, mixed(0.02)), (8, exponential(0.08))],
)
def test_a_start_under_overload_finds_the_limit(size, service_s):
    run = crowded(lambda now: 3, size, service_s).run(20)
    assert run.goodput(start=5) >= 90
    assert run.served("light", start=5) >= 0.99


@pytest.mark.slow
@both
def test_a_backend_that_keeps_up_with_costs_that_differ_30_times_refuses_almost_nobody(where):
    run = crowded(lambda now: 0.6, 2, mixed(0.02), **where).run(60)
    assert run.refused() < 0.005 * len(run.sent())


@pytest.mark.parametrize("shape", [constant, exponential, mixed])
@pytest.mark.parametrize("mean_s", [0.2, 5])
def test_a_large_backend_refuses_nobody_from_a_cold_start(shape, mean_s):
    run = Simulation(150, shape(mean_s)).client("all", 90 / mean_s, keys=50).run(20 * mean_s)
    assert not run.refused()


@pytest.mark.parametrize("size", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_the_limit_follows_a_backend_that_becomes_three_times_slower_and_recovers(size):
    def service_s(now, rng):
        return size / 100 * (3 if 6 < now < 16 else 1)

    run = crowded(lambda now: 3, size, service_s, **GATE).run(24)
    assert run.goodput(start=9, end=15) >= 0.9 * 100 / 3
    assert run.goodput(start=19) >= 97
    assert run.served("light", start=9) >= 0.99


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_backend_is_protected_though_it_was_never_seen_idle(seed):
    run = Simulation(4, constant(1), workers=2, max_wait_s=4, seed=seed).burst("heavy", 2, 70)
    run.client("light", 0.5, keys=2).client("heavy", 8).run(100)
    assert run.goodput(start=40, end=90, deadline_s=8) >= 3.6
    assert run.p99_s("light", 45, 90) < 4


def test_the_limit_is_lifted_after_the_overload():
    run = crowded(lambda now: 3 if now < 4 else 0.6).run(12)
    assert not run.refused(start=6)
    assert not run.workers[0].sampler.controller().is_overloaded


def test_the_limit_is_lifted_when_no_request_comes():
    run = crowded(lambda now: 3).run(2)
    [slots] = run.workers
    for ticket in list(slots.queue.tickets):
        slots.end(ticket, run.now)
    for quiet_s, is_overloaded in [(1, True), (5, False)]:
        slots.join(1, bool, run.now + quiet_s)
        assert slots.sampler.controller().is_overloaded == is_overloaded


@pytest.mark.slow
def test_ten_minutes_of_overload_show_no_drift():
    run = crowded(lambda now: 3).run(600)
    for start in range(60, 600, 60):
        assert run.goodput(start=start, end=start + 60) >= 97
        assert run.p99_s("light", start, start + 60) <= 3 * (IDLE_S + 0.001)


@both
def test_weights_divide_the_capacity_whichever_worker_a_key_meets(where):
    run = Simulation(2, STEADY, **where).client("pro", 150, weight=4, worker=0)
    run.client("noisy", 300, worker=1).client("other", 40).run(12)
    unit = run.goodput(start=3) / 6
    found = [run.goodput(name, start=3) / unit for name in ("pro", "noisy", "other")]
    assert found == pytest.approx([4, 1, 1], rel=0.1)


def test_a_key_with_costly_requests_gets_fewer():
    run = Simulation(2, constant(0.01)).client("cheap", 200).client("costly", 50, cost=10).run(12)
    assert run.goodput("cheap", start=3) > 3 * run.goodput("costly", start=3) > 0


@pytest.mark.slow
@both
def test_invented_keys_leave_goodput_and_known_keys_alone(where):
    run = Simulation(2, STEADY, **where).client("light", 12, keys=4)
    run.client("flood", 300, keys=10**9).run(12)
    assert run.goodput(start=3) >= 94
    assert run.served("light", start=3) >= 0.99


def test_invented_keys_take_bounded_memory():
    run = Simulation(2, STEADY).client("flood", 500, keys=10**9).run(8)
    queue = run.workers[0].queue
    assert len(queue.tickets) < 600
    assert len(queue._heap) <= 2 * len(queue.by_bucket) + 17 < 100


def test_a_given_limit_is_never_exceeded_by_any_number_of_workers():
    run = crowded(lambda now: 3, 50, exponential(0.05), workers=4, limit=5).run(6)
    assert run.most_in_backend == 5
    assert run.served("light") >= 0.99


@pytest.mark.slow
def test_an_overloaded_database_is_seen_beside_many_cached_pages():
    run = crowded(lambda now: 3).client("cached", 300, keys=200, cost=0).run(12)
    assert run.served("cached", start=6) >= 0.99
    assert run.served("light", start=6) >= 0.99
    assert run.goodput("heavy", start=6) >= 60


@pytest.mark.slow
def test_some_long_polls_are_no_overload():
    run = Simulation(1000, STEADY).client("light", 60, keys=4).client("poll", 5, cost=1500).run(60)
    assert not run.refused()


@pytest.mark.parametrize(("load", "would_refuse"), [(0.6, 0), (3, 200)])
def test_shadow_holds_nothing_and_counts_what_it_would_refuse(load, would_refuse):
    run = crowded(lambda now: load, is_shadow=True).run(10)
    assert not any(each.ticket.has_queued for each in run.requests)
    assert not run.refused()
    assert run.workers[0].counts()[-1] / run.now == pytest.approx(would_refuse, rel=0.15)
