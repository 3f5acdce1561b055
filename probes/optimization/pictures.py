"""The learning rate of each full run."""

import ast

from diagnose.jobs.program import string_value
from diagnose.probe import Case
from diagnose.records.optimization import Optimizer, Rates
from diagnose.records.pictures import LearningRate, Pictures

_MOST_OPTIMIZERS = 4


def known_rates(case: Case, optimizer: Optimizer) -> Rates | None:
    """None if the job may write another into the optimizer at a step that was not rehearsed."""
    stores = (node for node in case.program.nodes(ast.Subscript) if isinstance(node.ctx, ast.Store))
    reads_groups = any("param_groups" in source.text for source in case.program.job.sources.values())
    return None if reads_groups and any(string_value(node.slice) == "lr" for node in stores) else optimizer.rates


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
