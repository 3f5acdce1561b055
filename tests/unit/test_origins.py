"""A keyword's value is traced to where it is written, and changed there. Each job has 64 in that one place."""

import pytest

from diagnose.fixes.editor import Editor
from diagnose.inputs.launches import load_launch
from diagnose.jobs.origins import Origins
from diagnose.jobs.program import Program

ARGPARSE = """\
parser.add_argument("-b", "--rows-each", dest="rows", default={default})
class Data:
    def __init__(self, size):
        self.size = size
    def loader(self):
        return Loader(batch_size=self.size)
args = parser.parse_args()
Data(args.rows)
"""
CLICK = """\
@click.command()
@click.option("--rows", default={default})
def main(rows):
    Loader(batch_size=rows)
"""
TYRO = """\
class Evaluation:
    rows: int = 2
class Training:
    rows: int = {default}
class Options:
    evaluation: Evaluation
    training: Training
def main(options: Options):
    Loader(batch_size=options.training.rows)
tyro.cli(main)
"""
FUNCTION = "def main(*, rows: int = {default}):\n    Loader(batch_size=int(rows))\ntyro.cli(main)\n"
HYDRA = """\
import hydra
@hydra.main("conf", "main")
def main(config):
    data = config.data
    {use}
"""
CONF = {
    "conf/main.yaml": "defaults:\n  - _self_\n  - data: small\n  - experiment: null\nrows: 3\ndata:\n  batch_size: 1\n",
    "conf/data/small.yaml": "batch_size: 2\n",
}
BY_KEY = HYDRA.format(use="Loader(batch_size=data.batch_size)")
DEFAULTS = {"argparse": ARGPARSE, "click": CLICK, "tyro": TYRO, "function": FUNCTION}
CASES = {
    **{name: ({"train.py": text.format(default=64)}, "") for name, text in DEFAULTS.items()},
    "short option": ({"train.py": ARGPARSE.format(default=1)}, "--other 1 -b 64 data.txt"),
    "click's option": ({"train.py": CLICK.format(default=1)}, "--rows=64"),
    "tyro's option": ({"train.py": TYRO.format(default=1)}, "--evaluation.rows 5 --training.rows 64"),
    "tyro's prefix": ({"train.py": TYRO.format(default=1)}, "--options.training.rows 64"),
    "group": ({**CONF, "train.py": BY_KEY, "conf/data/small.yaml": "batch_size: 64\n"}, "batch_size=7"),
    "chosen group": ({**CONF, "train.py": BY_KEY, "conf/data/big.yaml": "# big\nbatch_size: 64\n"}, "data=big"),
    "override": ({**CONF, "train.py": BY_KEY}, "++data.batch_size=64"),
    "experiment": (
        {**CONF, "train.py": BY_KEY, "conf/experiment/a.yaml": "# @package _global_\ndata:\n  batch_size: 64\n"},
        "experiment=a",
    ),
    "overridden group": (
        {
            **CONF,
            "train.py": BY_KEY,
            "conf/experiment/a.yaml": "# @package _global_\ndefaults:\n  - override /data: big\n",
            "conf/data/big.yaml": "batch_size: 64\n",
        },
        "experiment=a",
    ),
    "interpolation": ({**CONF, "train.py": BY_KEY, "conf/data/small.yaml": "batch_size: ${rows}\n"}, "rows=64"),
    "section": ({**CONF, "train.py": HYDRA.format(use="Loader(**data)"), "conf/data/small.yaml": "batch_size: 64"}, ""),
    "omegaconf": (
        {
            "train.py": 'c = OmegaConf.load(sys.argv[1])\nLoader(batch_size=c["data"].get("rows"))',
            "a.yml": "data:\n  rows: 64",
        },
        "a.yml",
    ),
}


def loaded(files, arguments, folder):
    for name, text in {**files, "run.sh": f"python train.py \\\n  {arguments}\n"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    program = Program(load_launch("run.sh", [], folder))
    return program, program.calls("Loader")[0]


@pytest.mark.parametrize(("files", "arguments"), CASES.values(), ids=CASES)
def test_a_value_is_pointed_at_and_changed_where_it_is_written(files, arguments, tmp_path):
    program, call = loaded(files, arguments, tmp_path)
    origins, before = Origins(program), program.job.sources

    site = origins.site(origins.of_keyword(call, "batch_size"))
    after = program.job.edited(Editor(program).set_keyword(call, "batch_size", 8)).sources

    assert "64" in before[site.file].lines[site.line - 1]
    assert [each.text for each in after.values()] == [each.text.replace("64", "8") for each in before.values()]


def test_a_file_of_data_is_not_taken_for_options(tmp_path):
    files = {"train.py": 'Loader(load("rows.yaml"))', "rows.yaml": "rows:\n  - my kettle has not arrived"}

    assert loaded(files, "", tmp_path)[0].job.configs == {}


def test_an_option_that_also_sets_something_else_is_left_alone(tmp_path):
    script = CLICK.format(default=64) + "    Optimizer(lr=0.1 * rows)\n"
    program, call = loaded({"train.py": script}, "", tmp_path)

    edited = program.job.edited(Editor(program).set_keyword(call, "batch_size", 8))

    assert edited.entry.text == script.replace("batch_size=rows", "batch_size=8")
