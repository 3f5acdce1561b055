import pytest

from diagnose.memory.device.target import Target
from diagnose.memory.host.record import Sampling
from diagnose.records.evidence import Evidence, Stop
from diagnose.rehearsal.modes import ModeName
from diagnose.rehearsal.protocol import Reply
from diagnose.runner.lookahead import Lookahead

CPU, SMALLER_CPU = Target("cpu", "the CPU", 2**34), Target("cpu", "the CPU", 2**33)
FIRST = [ModeName.TWIN, Sampling(2**34)]
LARGER, LARGEST = Sampling(2**34, share=0.25), Sampling(2**34, share=1.0)


class Recording:
    """Each reply's output says what was rehearsed."""

    def __init__(self):
        self.rounds, self.stop_in_a_crowd = [], None

    def rehearse_together(self, job, wanted, timeout, substitutes, target):
        self.rounds.append(list(wanted))
        stop = self.stop_in_a_crowd if len(wanted) > len(FIRST) else None
        named = [target if each is ModeName.TRACE else each for each in wanted]
        return [Reply(Evidence(output=f"{job.entry.text} {each}", stop=stop)) for each in named]


@pytest.fixture
def server():
    return Recording()


@pytest.fixture
def assess(server, make_job):
    lookahead = Lookahead(server)

    def run(code, *later, name="train.py"):
        job = make_job(code, name=name)
        server.rounds.clear()
        replies = lookahead.rehearse_together(job, FIRST, 10, {}, None)
        for each in later:
            mode, target = (ModeName.TRACE, each) if isinstance(each, Target) else (each, None)
            replies += lookahead.rehearse_together(job, [mode], 10, {}, target)
        assert [(reply.evidence.output, reply.evidence.stop) for reply in replies] == [
            (f"{code} {each}", None) for each in (*FIRST, *later)
        ]
        return server.rounds

    return run


def test_each_copy_gets_in_one_round_what_the_one_before_needed(assess):
    assert assess("a", LARGER, CPU) == [FIRST, [LARGER], [ModeName.TRACE]]
    assert assess("b", LARGER, CPU) == [[*FIRST, CPU, LARGER]]
    assert assess("c") == [[*FIRST, CPU, LARGER]]
    assert assess("d") == [FIRST]


def test_a_reply_serves_only_the_same_question_of_the_same_copy(assess):
    assess("a", LARGER, CPU)

    assert assess("b", LARGEST, SMALLER_CPU)[1:] == [[LARGEST], [ModeName.TRACE]]
    assert assess("c", LARGER, CPU)[1:] == [[LARGER], [ModeName.TRACE]]


def test_neither_a_series_of_samples_nor_another_input_is_guessed(assess):
    assess("a", LARGER, LARGEST)

    assert assess("b", CPU)[0] == FIRST
    assert assess("c", name="other.py") == [FIRST]


@pytest.mark.parametrize("kind", ["timeout", "memory"])
def test_a_limit_that_the_crowd_may_have_caused_is_not_reported(kind, assess, server):
    assess("a", CPU)
    server.stop_in_a_crowd = Stop(kind, "stopped")

    assert assess("b", CPU) == [[*FIRST, CPU], FIRST, [ModeName.TRACE]]
