"""Packages that need a GPU get a stand-in, or the check says which part has none."""

import pytest

from diagnose.engine.selection import Selection
from diagnose.records.errors import ExitCode
from diagnose.rehearsal.adapters.gpu_packages.fallbacks import has_fallback
from support.library_jobs import OWN_KERNELS, UNSLOTH, passed

NO_RAM = Selection(ignore=["host_memory"])
SETUP = Selection(select=["setup", "crash"])


@pytest.mark.parametrize(
    ("script", "device", "package"),
    [(UNSLOTH, "t4", "unsloth"), (OWN_KERNELS, "a100", "flash_attn")],
    ids=["fast", "own"],
)
def test_a_job_is_checked_to_its_end_without_them(script, device, package, check, make_job):
    result = check(make_job(script), (device, None), selection=NO_RAM)

    assert result.findings == []
    assert passed(result) >= {"setup", "labels", "device_memory", "data", "optimization"}, result.probes
    assert package in str(result.probes[0].details)


def test_an_answer_mark_that_never_matches_is_found_through_unsloth(check, make_job):
    script = UNSLOTH.replace('response_part="w59 w58"', 'response_part="w58 w58"')

    (finding,) = check(make_job(script), selection=Selection(select=["labels"])).findings

    assert (finding.code, finding.severity) == ("labels-all-ignored", "error")


def test_flash_attention_is_refused_on_a_gpu_that_is_too_old(check, make_job):
    (finding,) = check(make_job(OWN_KERNELS), ("t4", None), selection=SETUP).findings

    assert "flash_attn_func(" in OWN_KERNELS.splitlines()[finding.line - 1]


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("from vllm import LLM\nLLM('decoder')", "vllm.LLM"),
        (OWN_KERNELS.replace("model = Model", "double[(1,)](None, 1)\nmodel = Model"), "triton.jit(double)"),
        ("import importlib\nimportlib.import_module('xformers')", "xformers"),
    ],
    ids=["vllm", "triton", "indirect"],
)
def test_a_part_without_a_stand_in_is_named(script, name, check, make_job):
    result = check(make_job(script), selection=SETUP)

    assert (result.findings, result.exit_code) == ([], ExitCode.INCONCLUSIVE)
    assert f"`{name}` works only on a GPU" in result.probes[0].reason
    assert "nstall" not in result.probes[0].reason


def test_the_jobs_own_fallback_and_its_own_module_are_used(rehearser, make_job):
    script = "import apex\ntry:\n    import vllm\nexcept ImportError:\n    print('without', apex.NAME)\n"

    assert "without mine" in rehearser.rehearse(make_job(script, apex="NAME = 'mine'")).output


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("except ImportError:\n    vllm = None", True),
        ("except:\n    pass", True),
        ("except KeyError:\n    pass", False),
        ("except ImportError:\n    raise SystemExit('install it')", False),
        ("except ImportError:\n    sys.exit(1)", False),
        ("    trainer.train()\nexcept Exception:\n    pass", False),
    ],
)
def test_only_a_handler_that_goes_on_is_a_fallback(rest, expected):
    assert has_fallback(f"try:\n    import vllm\n{rest}\n", 2) == expected
