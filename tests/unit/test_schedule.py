import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnose.probes.evaluation.schedule import describe_schedule
from diagnose.records.schedule import full_schedule


def schedule(total, strategy, interval=None, per_epoch=None, delay=0):
    return full_schedule(
        total_steps=total, steps_per_epoch=per_epoch, strategy=strategy, interval=interval, delay=delay, on_start=False
    )


@given(st.integers(1, 60), st.integers(1, 70), st.integers(0, 70))
def test_the_schedule_equals_stepping_through_the_run(total, interval, delay):
    steps = [step for step in range(1, total + 1) if step >= delay and (step % interval == 0 or step == total)]

    worked_out = schedule(total, "steps", interval, delay=delay)

    assert (worked_out.evaluations, worked_out.first_steps) == (len(steps), steps[:4])
    assert worked_out.last_step == (steps[-1] if steps else None)


@pytest.mark.parametrize(
    ("worked_out", "words"),
    [
        (schedule(9000, "steps", 500), "evaluates at steps 500, 1000, 1500, 2000, …, 9000 of 9,000"),
        (schedule(25, "epoch", per_epoch=10), "evaluates at steps 10, 20, 25 of 25"),
        (schedule(9, "steps", 12), "evaluates at step 9 of 9"),
        (schedule(9, "no"), "never evaluates during its 9 steps"),
    ],
)
def test_the_schedule_is_put_into_words(worked_out, words):
    assert describe_schedule(worked_out) == words
