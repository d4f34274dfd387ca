import pytest

from tests.support.fake_gate import FakeGate


@pytest.fixture
def gate():
    gate = FakeGate()
    yield gate
    assert not gate.errors
