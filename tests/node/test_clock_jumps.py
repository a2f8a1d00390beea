import time

import pytest

from rgma.model.clock import DAY, MINUTE, SECOND, SystemClock

START = 20_000 * DAY


class SettableClock(SystemClock):
    wall, steady = START, 0

    def read(self):
        return self.wall, self.steady

    def after(self, elapsed, jump=0):
        self.steady += elapsed
        self.wall += elapsed + jump
        return self.now() - START


def test_the_clock_tells_the_time():
    assert abs(SystemClock().now() / SECOND - time.time()) < 1


def test_small_corrections_and_long_sleeps_are_followed():
    clock = SettableClock()
    assert clock.after(0, jump=9 * MINUTE) == 9 * MINUTE
    assert clock.after(0, jump=9 * MINUTE) == 18 * MINUTE
    assert clock.after(30 * DAY, jump=-MINUTE) == 30 * DAY + 17 * MINUTE


@pytest.mark.parametrize("jump", [11 * MINUTE, 365 * DAY, -365 * DAY])
def test_a_jump_is_ignored_and_reported_once(jump, caplog):
    clock = SettableClock()
    assert clock.after(SECOND, jump) == SECOND
    assert clock.after(DAY) == DAY + SECOND
    assert clock.after(0, -jump + SECOND) == DAY + 2 * SECOND
    assert ["jumped" in message for message in caplog.messages] == [True]
