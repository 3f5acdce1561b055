"""The steps at which each full run evaluates."""

from diagnose.probe import Case
from diagnose.records.evidence import Schedule
from diagnose.records.pictures import MOST_POINTS, EvaluationSchedule, Pictures

_MOST_RUNS = 8


def outline(schedule: Schedule) -> EvaluationSchedule:
    steps = schedule.first_steps
    if schedule.evaluations > len(steps) and schedule.last_step:
        regular = range(steps[0], schedule.last_step, steps[1] - steps[0])
        steps = [*regular[:: len(regular) // MOST_POINTS + 1], schedule.last_step]
    return EvaluationSchedule(
        schedule.total_steps,
        schedule.evaluations + schedule.on_start,
        [0] * schedule.on_start + steps,
        schedule.estimated,
    )


def pictures(case: Case) -> Pictures:
    schedules = [outline(run.schedule) for run in case.evidence.runs if run.schedule]
    distinct = [each for number, each in enumerate(schedules) if each not in schedules[:number]]
    return Pictures(schedules=distinct[:_MOST_RUNS])
