"""Workers that are killed, stopped or interrupted. Each scenario runs outside the test run."""

import shutil
import subprocess
import sys

import pytest

from tests.support.gates import write_policies
from tests.support.servers import python

PRELUDE = '''
import mmap, os, random, signal, sys, time
from limitgate import Limiter, Policy
from limitgate._stores.shm import locks
locks.HAS_MUTEX = sys.argv[1] == "mutex"
random.seed(1)

def fork(work):
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)

class Clock:
    """The time is read with the lock held, so `then` runs once in the midst of an operation."""
    then = None

    def __call__(self):
        then, self.then = self.then, None
        if then:
            then()
        return time.time()
'''


def scenario(code, *arguments):
    return python(f"{PRELUDE}\nif True:\n{code}", *arguments, timeout=900).split()


@pytest.mark.parametrize("busy_with", ["decisions", "reloads", "starts"])
def test_kills_leave_no_lock_stuck_and_no_counter_wrong(tmp_path, lock_kind, kills, busy_with):
    """Each worker notes an admission only after it has it, so a kill can lose one and add none."""
    year = {"window": "3650d", "key": "manual"}
    rates = [
        {"limit": 10**7, "algorithm": each, **year} for each in ("fixed-window", "sliding-window")
    ]
    file = write_policies(
        tmp_path / "p.json",
        *rates,
        {"limit": 50, **year},
        {"limit": 10**9, **year},
        capacity=64,
        store_timeout=20,
    )
    code = """
        file, kills, busy_with = sys.argv[2], int(sys.argv[3]), sys.argv[4]
        limiter, noted = Limiter.from_file(file), memoryview(mmap.mmap(-1, 64)).cast("q")

        def work(slot, mine=limiter):
            random.seed()
            while True:
                if busy_with == "starts":
                    mine = Limiter.from_file(file)
                    size = random.randint(1, 99)
                    Limiter("1/day", store=f"shm://{size % 9}", capacity=size)
                elif busy_with == "reloads":
                    mine.reload()
                noted[slot] += mine.hit("hot", ["p0", "p1"]).allowed
                noted[slot + 4] += mine.hit("scarce", "p2").allowed
                mine.hit(random.random().hex(), "p3")

        workers = [fork(lambda: work(slot)) for slot in range(3)]
        while not noted[0]:  # On a busy machine, every worker could be killed before it counts.
            time.sleep(0.001)
        for number in range(kills + 3):
            time.sleep(random.uniform(0, 0.008))
            os.kill(workers[slot := number % 3], signal.SIGKILL)
            assert os.waitpid(workers[slot], 0)[1] == signal.SIGKILL
            if number < kills:
                workers[slot] = fork(lambda: work(slot))
        used = [10**7 - limiter.peek("hot", name).remaining for name in ("p0", "p1")]
        print(sum(noted[:4]), *used, sum(noted[4:]), limiter.peek("scarce", "p2").remaining)
        print(limiter.reload() == limiter._engine.plan().version)
    """
    *counts, reloaded = scenario(code, lock_kind, file, kills, busy_with)
    admitted, *used, scarce_admitted, scarce_left = map(int, counts)
    assert all(0 < admitted <= each <= admitted + kills + 3 for each in used), counts
    assert scarce_admitted <= 50 - scarce_left
    assert reloaded == "True"


def test_a_stopped_holder_costs_one_timeout_and_no_count(lock_kind):
    code = """
        limiter = Limiter("3/hour", store="shm://a", store_timeout=0.3, clock=(clock := Clock()))
        limiter.hit("blocked", cost=3)
        limiter.hit("k")

        def stop_in_a_decision():
            clock.then = lambda: os.kill(os.getpid(), signal.SIGSTOP)
            print(limiter.hit("k").allowed, flush=True)

        os.waitpid(holder := fork(stop_in_a_decision), os.WUNTRACED)
        began = time.monotonic()
        print(limiter.hit("blocked").allowed, sum(limiter.hit("k").allowed for _ in range(100)))
        print(0.3 <= time.monotonic() - began < 9, flush=True)
        os.waitpid(fork(lambda: print(limiter.hit("k").allowed, flush=True)), 0)
        os.kill(holder, signal.SIGCONT)
        os.waitpid(holder, 0)
    """
    assert scenario(code, lock_kind) == ["False", "2", "True", "False", "False"]


@pytest.mark.parametrize("holder", ["thread", "process"])
def test_a_slow_holder_is_waited_for(lock_kind, holder):
    code = """
        import threading
        limiter = Limiter("1/hour", store="shm://a", store_timeout=0.01, clock=(clock := Clock()))
        limiter.peek("k")
        table, (reading, writing) = limiter._engine.store.table, os.pipe()

        def be_slow():
            clock.then = lambda: (os.write(writing, b"!"), time.sleep(0.3))
            limiter.hit("k")

        threading.Thread(target=be_slow).start() if sys.argv[2] == "thread" else fork(be_slow)
        os.read(reading, 1)
        print(limiter.hit("k").allowed, limiter._engine.store.table is table)
    """
    assert scenario(code, lock_kind, holder) == ["False", "True"]


@pytest.mark.parametrize(("threads", "beside"), [(64, "nothing"), (3, "json")])
def test_threads_get_the_limit_and_no_more(lock_kind, threads, beside):
    code = """
        import json, threading
        limiter = Limiter("100/hour", algorithm="token-bucket", store_timeout=0.001)
        passed, end = [], time.monotonic() + 0.7

        def work():
            while time.monotonic() < end:
                if limiter.hit("k"):
                    passed.append(1)

        threads = [threading.Thread(target=work) for _ in range(int(sys.argv[2]))]
        for each in threads:
            each.start()
        while sys.argv[3] == "json" and time.monotonic() < end:
            json.loads("[" + "1," * 1_000_000 + "1]")
        for each in threads:
            each.join()
        print(len(passed) + sum(limiter.hit("k").allowed for _ in range(100)))
    """
    assert scenario(code, lock_kind, threads, beside) == ["100"]


def test_processes_of_two_pid_namespaces_share_a_table():
    """Threads of both have the same ids, so a mutex could not tell its holder."""
    unshare = [shutil.which("unshare") or "false", "-rpf"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this system has no pid namespaces")
    code = """if True:
        from limitgate import Limiter
        limiter = Limiter("30000/3650d", store="shm://app")
        print(limiter.hit("k").allowed, flush=True)
        input()
        print(sum(limiter.hit("k").allowed for _ in range(20000)))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([*unshare, sys.executable, "-c", code], **pipes) for _ in range(2)]
    assert [each.stdout.readline() for each in both] == ["True\n"] * 2
    for each in both:
        print(file=each.stdin, flush=True)
    # A decision that was under way when the table moved may be charged twice.
    assert 29_997 <= sum(int(each.communicate(timeout=60)[0]) for each in both) <= 29_998


def test_processes_of_two_c_libraries_never_share_a_mutex():
    """Each library lays a mutex out in its own way. The child only claims to have another."""
    code = """
        make = lambda: Limiter("30000/3650d", store="shm://app")
        passed, (reading, writing) = memoryview(mmap.mmap(-1, 16)).cast("q"), os.pipe()

        def work(slot, limiter):
            passed[slot] += sum(limiter.hit("k").allowed for _ in range(20000))
            kind = type(limiter._engine.store.table.region.lock)
            os.write(1, f"{kind.__name__} ".encode())

        def on_musl():
            os.read(reading, 1)
            locks.mutex_identity = lambda own=locks.mutex_identity(): own ^ 1
            limiter = make()
            os.write(ready, b"!")
            work(1, limiter)

        joined, ready = os.pipe()
        other, limiter = fork(on_musl), make()
        passed[0] = limiter.hit("k").allowed
        os.write(writing, b"!")
        os.read(joined, 1)
        work(0, limiter)
        print(os.waitpid(other, 0)[1], sum(passed))
    """
    assert scenario(code, "mutex") == ["FileLock", "FileLock", "0", "30000"]


def test_a_deleted_lock_file_never_gives_two_holders():
    code = """
        limiter = Limiter("30000/3650d", store="shm://app")
        passed = memoryview(mmap.mmap(-1, 16)).cast("q")

        def work(slot):
            passed[slot] = sum(limiter.hit("k").allowed for _ in range(20000))

        first = fork(lambda: work(0))
        time.sleep(0.02)
        os.unlink(limiter._engine.store.table.region.path + ".lock")
        second = fork(lambda: work(1))
        print(os.waitpid(first, 0)[1], os.waitpid(second, 0)[1], 29_999 <= sum(passed) <= 30_000)
    """
    assert scenario(code, "flock") == ["0", "0", "True"]


def test_exceptions_from_a_signal_handler_never_leave_the_lock_held(lock_kind):
    code = """
        limiter, armed, admitted = Limiter("1000000000/hour", store_timeout=5), [False], 0

        def interrupt(*_):
            if armed[0]:
                armed[0] = False
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
        for _ in range(5000):
            try:
                armed[0] = True
                while True:
                    admitted += limiter.hit("k").allowed
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        used = 10**9 - limiter.peek("k").remaining
        other = fork(lambda: print(10**9 - limiter.peek("k").remaining == used, flush=True))
        os.waitpid(other, 0)
        print(admitted <= used <= admitted + 5000)
    """
    assert scenario(code, lock_kind) == ["True", "True"]


def test_a_signal_handler_may_use_the_limiter_that_it_interrupted(lock_kind):
    code = """
        limiter = Limiter("3/hour", clock=(clock := Clock()))
        limiter.hit("k")
        signal.signal(signal.SIGUSR1, lambda *_: print(limiter.hit("k").remaining))
        clock.then = lambda: signal.raise_signal(signal.SIGUSR1)
        print(limiter.hit("k").remaining, limiter.hit("k").allowed)
    """
    assert scenario(code, lock_kind) == ["1", "0", "False"]


@pytest.mark.parametrize("store", [None, "shm://race"])
def test_sixteen_processes_that_create_the_table_at_once_get_one(lock_kind, store):
    code = f"""
        import multiprocessing
        context = multiprocessing.get_context("fork")
        barrier, passed = context.Barrier(16), context.Value("i")

        def work():
            barrier.wait()
            limiter = Limiter("40/hour", store={store!r}, store_timeout=20)
            mine = sum(limiter.hit("k").allowed for _ in range(10))
            with passed.get_lock():
                passed.value += mine
            barrier.wait()

        print(sum(os.waitpid(pid, 0)[1] for pid in [fork(work) for _ in range(16)]), passed.value)
    """
    assert scenario(code, lock_kind) == ["0", "40"]
