"""The learning rate of each full run."""

from diagnose.probe import Case
from diagnose.records.pictures import LearningRate, Pictures

from .rates import known_rates

_MOST_OPTIMIZERS = 4


def pictures(case: Case) -> Pictures:
    drawn = [
        LearningRate(
            each.built.class_name, rates.total_steps, rates.steps, rates.values, rates.is_limit, rates.is_estimated
        )
        for each in case.evidence.optimization.optimizers
        if (rates := known_rates(case, each)) and rates.total_steps > 1
    ]
    distinct = [each for number, each in enumerate(drawn) if each not in drawn[:number]]
    return Pictures(learning_rates=distinct[:_MOST_OPTIMIZERS])
