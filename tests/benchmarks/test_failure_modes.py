"""Each built-in example before and after its fix: really run where a CPU can show the failure, and else predicted."""

import re
import subprocess
import sys

import pytest

from diagnose.cli.reproducing import imports_bytes
from diagnose.engine.check import Checker, Options
from diagnose.engine.registry import load_probes
from diagnose.jobs.job import load_job
from diagnose.memory.device.choice import choose_target
from diagnose.records.sizes import MIB

from .watching import peak_until_it_ends

VERSIONS = ("before", "after")


class Example:
    def __init__(self, name, rehearser, folder):
        self.folder, self._probes, self._rehearser = folder, load_probes(), rehearser
        probe = next(each for each in self._probes if each.name == name)
        device = probe.tracing.example_device if probe.tracing else "ipu" if probe.placing else None
        self.options = {"target": choose_target(device, None, None) if device else None}
        if probe.sampled:
            probe.sampled.write_example_data(folder)
            self.options["ram"] = imports_bytes(folder, rehearser) + probe.sampled.example_room
        for version in VERSIONS:
            (folder / f"{version}.py").write_text(probe.example())
        assert any(each.fix and each.fix.applied for each in self.check("after", fix=True, unsafe_fixes=True).findings)

    def check(self, version, **options):
        checker = Checker(self._probes, self._rehearser, Options(**self.options, **options))
        return checker.check(load_job(f"{version}.py", cwd=self.folder))

    def run(self, version):
        """What it printed, and its peak of RAM."""
        log = self.folder / "output.txt"
        with open(log, "w") as output:
            process = subprocess.Popen([sys.executable, f"{version}.py"], cwd=self.folder, stdout=output)
            peak = peak_until_it_ends(process)
        assert process.returncode == 0
        return log.read_text(), peak


@pytest.fixture(scope="module")
def examples(rehearser, tmp_path_factory):
    made = {}

    def example(name):
        if name not in made:
            made[name] = Example(name, rehearser, tmp_path_factory.mktemp(name))
        return made[name]

    return example


def record(benchmark, mode, version, **figures):
    benchmark.extra_info.update(figures)
    print(f"\n{mode}, {version} its fix:", ", ".join(f"{name} {value:,}" for name, value in figures.items()))


@pytest.mark.benchmark(group="labels: the real run")
@pytest.mark.parametrize("version", VERSIONS)
def test_labels(version, examples, benchmark):
    printed, _ = benchmark.pedantic(examples("labels").run, [version])

    right = int(re.search(r"(\d+)% of next tokens", printed)[1])
    record(benchmark, "labels", version, percent_of_next_tokens_right=right)
    assert right >= 90 if version == "after" else right <= 10


@pytest.mark.benchmark(group="eval: the real run")
@pytest.mark.parametrize("version", VERSIONS)
def test_evaluation(version, examples, benchmark):
    printed, _ = benchmark.pedantic(examples("eval").run, [version])

    evaluations = len(re.findall(r"\d+", printed.partition("evaluated at")[2]))
    record(benchmark, "eval", version, evaluations=evaluations)
    assert evaluations == (4 if version == "after" else 0)


@pytest.mark.benchmark(group="host_memory: the real run")
@pytest.mark.parametrize("version", VERSIONS)
def test_host_memory(version, examples, benchmark):
    example = examples("host_memory")

    _, peak = benchmark.pedantic(example.run, [version])

    limit = example.options["ram"]
    record(benchmark, "host_memory", version, measured_MiB=peak // MIB, limit_MiB=limit // MIB)
    assert (peak <= limit) == (version == "after")


@pytest.mark.benchmark(group="device_memory: the check")
@pytest.mark.parametrize("version", VERSIONS)
def test_device_memory(version, examples, benchmark):
    device = benchmark.pedantic(examples("device_memory").check, [version]).memory.device

    peak = device.peak_allocated_bytes
    record(benchmark, "device_memory", version, traced_MiB=peak // MIB, room_MiB=(peak + device.headroom_bytes) // MIB)
    assert (device.headroom_bytes >= 0) == (version == "after")


@pytest.mark.benchmark(group="placement: the check")
@pytest.mark.parametrize("version", VERSIONS)
def test_placement(version, examples, benchmark):
    ipu = benchmark.pedantic(examples("placement").check, [version]).memory.ipu

    fullest = max(ipu.train.per_ipu_bytes)
    record(benchmark, "placement", version, estimated_MiB=fullest // MIB, limit_MiB=ipu.limit_bytes // MIB)
    assert (fullest <= ipu.limit_bytes) == (version == "after")
