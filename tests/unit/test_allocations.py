"""What counts as allocated at the peak of a memray capture."""

import subprocess
import sys

# In a fresh process, which has no free arenas to reuse. Each line both maps arenas and calls malloc.
JOB = """\
import mmap, sys
from collections import Counter
from diagnose.memory.host.allocations import anonymous_at_peak, peak_tracker

lines = [compile("[('ab cd ' * 100).split() for _ in range(500)]", f"line{n}", "eval") for n in range(12)]
with open("mapped", "w+b") as file, peak_tracker("capture"):
    kept = [eval(line) for line in lines]
    file.truncate(2**28)
    mapped = mmap.mmap(file.fileno(), 0), bytearray(1000)
sizes = Counter()
for record in anonymous_at_peak("capture"):
    sizes.update({file: record.size for _, file, _ in record.stack_trace()[:1]})
print(sizes.total(), *(sizes[line.co_filename] for line in lines))
"""


def test_every_line_keeps_its_small_objects_and_a_mapped_file_is_left_out(tmp_path):
    printed = subprocess.run([sys.executable, "-c", JOB], cwd=tmp_path, capture_output=True, check=True).stdout
    total, *by_line = map(int, printed.split())

    assert min(by_line) > 100_000 * sys.getsizeof("ab") * 0.7
    assert total < 2**27
