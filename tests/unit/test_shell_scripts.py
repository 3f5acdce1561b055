import shutil
import subprocess

import pytest

from diagnose.inputs.launches import load_launch
from diagnose.inputs.preparation import Preparation
from diagnose.jobs.launcher import launch_of
from diagnose.jobs.launching.slurm import allocation_of, directives
from diagnose.records.errors import UsageError
from diagnose.records.sizes import GIB
from diagnose.secrets import redact

LIKE_BASH = [
    'A=1; B="x $A y"; python train.py $B "$B" \'$B\' a\\ b "" "\\$A \\"q\\" \\n" "$A $A"',
    'N=${N:-4}; : "${M:=2}"; python train.py --n=$((N * (M + 1) / 2)) ${U:+--u} ${N:+--has} ${1:-none} $#',
    'X=(--a 1 "b c"); X+=(--d); python train.py "${X[@]}" ${#X[@]} "${X[1]}" "$@" "${@:2}"',
    'X="--a 1 \\\n  --b 2"\nX+=" --c"\npython train.py $X $NOTHING \\\n  --é ü 2>&1 --after 3 | cat',
    'P=org/name.tar.gz; python train.py ${P##*/} ${P%.*} ${P%%.*} ${P#*/} ${P//a/_} ${P:4:2} $(basename "$P" .gz)',
    'if [ -z "$U" ] && [ 2 -gt 3 ]; then A=1; elif [[ $1 == o* && -f train.py ]]; then A=2; else A=3; fi\n'
    "python train.py $A",
    "if false; then A=1; elif [ a = b ]; then A=2; elif [ ! -d gone ]; then A=3; else A=4; fi; python train.py $A",
    'while [[ $# -gt 0 ]]; do case $1 in one|uno) A=$2; shift 2;; *) shift;; esac; done; python train.py "$A"',
    'go() { local n=$1; python train.py --n "$n" "$2"; }\n(A=5)\ngo 7 "${A:-x y}"',
    'D=x; python train.py {q,v}_proj "$D"/{a,b}{,.gz} s{08..11} {3..1} {p,t}*.py "{a,b}" \'{"a":1,"b":2}\' ${D}{1,2}',
    "N=1; set_up() { local N=2 M=3; K=$N; }; set_up; python train.py $N ${M:-none} $K",
    'C="python train.py --a 1"; [ -n "$1" ] && C="$C --b \'2 3\'"; eval $C',
    "export C='python train.py --a'; export D=9; bash -c \"$C \\$D\"",
    'echo A=8 > /dev/null; . ./settings.env; cat <<EOF >/dev/null\npython other.py\nEOF\npython train.py "$A" *.env',
    'cd "$(dirname "${BASH_SOURCE[0]}")" || exit 1\nR=$(cd .. && pwd)\n'
    'python train.py "$R" $PWD ~/x # --no\nexit\npython b.py',
]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "train.py").write_text("trainer.train()\n")
    (tmp_path / "prepare.py").write_text("print(1)\n")
    (tmp_path / "settings.env").write_text("A=6\n")

    def load(text, *arguments, name="run.sh"):
        (tmp_path / name.partition(":")[0]).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_launch(name, arguments, tmp_path)

    return load


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is the reference")
@pytest.mark.parametrize("text", LIKE_BASH)
def test_the_arguments_are_those_that_bash_gives(text, read, tmp_path):
    job = read(text, "one", "two 2")

    printing = f"python() {{ shift; printf '%s\\0' \"$@\"; }}; export -f python\n{text}"
    (tmp_path / "reference.sh").write_text(printing)
    done = subprocess.run(["bash", "reference.sh", "one", "two 2"], cwd=tmp_path, capture_output=True, text=True)
    assert list(job.arguments) == done.stdout.split("\0")[:-1]


def test_nothing_is_executed(read, tmp_path):
    read("touch a\nX=$(touch b)\necho hi > c\n`touch d`\npython train.py > e\n")

    assert not any((tmp_path / name).exists() for name in "abcde")


def test_exports_and_cd_reach_the_job(read, tmp_path):
    (tmp_path / "work").mkdir()

    job = read("A=1\nB=2\nexport B C=3 PYTHONPATH=lib:$NOTHING\nmkdir -p work && cd work\nD=4 python ../train.py\n")

    assert job.start.environment == {"B": "2", "C": "3", "D": "4", "PYTHONPATH": "lib:"}
    assert (job.cwd, job.search_path[1:]) == (tmp_path / "work", (tmp_path / "work/lib",))
    assert job.display_name(str(job.entry.path)) == "train.py"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "\npython train.py --rate $(cat rate.txt)",
            r"run.sh:2: The value of --rate cannot be known: only running \$\(cat",
        ),
        ("python train.py --data $DATA_ROOT/train", r"needs \$DATA_ROOT, which is not set"),
        ("if grep -q a b; then A=1; else A=2; fi\npython train.py --a $A", "depends on `grep -q a b`"),
        ("A=$(cat a)\neval python train.py --a $A", "--a cannot be known"),
        ("cd $(git rev-parse --show-toplevel)\npython train.py", "folder that it runs in cannot be known"),
        ("cd gone\npython train.py", "does not exist here"),
        ("echo python train.py", "reaches no launch command"),
        ("python train.py --a 1\npython train.py --a 2", "lines 1, 2. Name the one to check, as in run.sh:1"),
        ("A=1\nif true; then\npython train.py 'a", "cannot be read as a shell script at line"),
        ("f() { f; }; f", "too complex"),
        ('A=(1); while :; do A+=("${A[@]}"); done', "too complex"),
        ("A=1\rpython train.py\r", "CR alone"),
        ("#SBATCH --mem=lots\npython train.py", "--mem is 'lots'"),
        ("python train.py".encode("utf-16"), "UTF-16"),
    ],
)
def test_what_cannot_be_known_is_said(text, message, read):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_only_the_command_that_trains_is_chosen_and_a_line_chooses_too(read):
    text = (
        "python -m pip install x\npython -c 1\npython prepare.py $(cat a)\nfor s in 1 2; do\npython train.py $s\ndone"
    )

    job = read(text)

    assert (job.arguments, job.start.notes) == (("1",), ["as line 5 launches it, in the first of its 2 runs"])
    assert read("python train.py 1\npython train.py 2", name="run.sh:2").arguments == ("2",)


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("before", "after", "line"),
    [
        ('# é\nB=${B:-64}\npython train.py --rows "$B"\n', '# é\nB=${B:-8}\npython train.py --rows "$B"\n', 2),
        ("python train.py \\\n  --rows=64 \\\n  --b 1\n", "python train.py \\\n  --rows=8 \\\n  --b 1\n", 2),
        ('A="--b 1\n--rows 64"\npython train.py $A', 'A="--b 1\n--rows 8"\npython train.py $A', 2),
        ("B=64\npython train.py rows=$B out=o$B", "B=64\npython train.py rows=8 out=o$B", 1),
        ("python train.py --rows $((8 * 8))", "python train.py --rows 8", 1),
        ("python train.py \\\n  --b 1 > log\n", "python train.py \\\n  --b 1 \\\n  --rows 8 > log\n", None),
    ],
)
def test_a_value_is_found_and_changed_where_it_is_written(before, after, line, mark, newline, read):
    command = read(mark + before.replace("\n", newline)).command

    assert command.edited(command.set({"rows": 8})).raw.decode() == mark + after.replace("\n", newline)
    assert line is None or command.site_of("rows").line == line


def test_a_value_from_outside_is_not_overridden(read):
    assert read('python train.py --rows "${1:-4}"', "64").command.set({"rows": 8}) == []


def test_an_argument_is_renamed_and_removed(read):
    command = read("python train.py \\\n  --old 1 \\\n  --gone 2\n").command

    assert (
        command.edited(command.rename("old", "new") + command.remove("gone")).text == "python train.py \\\n  --new 1\n"
    )


def test_a_secret_that_the_script_assigns_is_masked(read):
    read("WANDB_API_KEY=k3y0fth1sscr1pt77\npython train.py")

    assert "k3y0fth1sscr1pt77" not in redact("it was k3y0fth1sscr1pt77")


def test_sbatch_gives_the_gpus_and_the_ram(read, tmp_path):
    read(
        "#!/bin/bash\n#SBATCH -N 2\n#SBATCH --gres=gpu:a100_80gb:4  # each\n#SBATCH --mem=64G -t 1-02\n##SBATCH -N 9\n"
        "module load cuda\n#SBATCH --mem=1G\nHEAD=$(scontrol show hostnames | head -n 1)\n"
        "srun torchrun --nnodes $SLURM_NNODES --nproc_per_node $SLURM_GPUS_ON_NODE --rdzv_endpoint $HEAD:1 train.py",
        name="job.sbatch",
    )

    for name, command in [("job.sbatch", []), (None, ["sbatch", "job.sbatch"])]:
        prepared = Preparation(tmp_path).prepare(name, command)
        assert (prepared.target.name, prepared.target.count, prepared.ram) == ("A100 80GB", 8, 64 * GIB)


@pytest.mark.parametrize(
    ("options", "field", "value"),
    [
        ("--time=90", "seconds", 5400),
        ("--time 10:30", "seconds", 630),
        ("-t 2:00:00", "seconds", 7200),
        ("--time=1-02:03", "seconds", 93780),
        ("--gres gpu", "gpus", 1),
        ("--gres=tmp:5,gpu:2", "gpus", 2),
        ("--gpus=h100:8 --nodes=2", "gpus", 4),
        ("--gpus-per-task=1 -n 4", "gpus", 4),
        ("--mem-per-cpu=1024 -c 8", "ram", 8 * GIB),
        ("--mem=0", "ram", None),
    ],
)
def test_slurms_spellings(options, field, value):
    assert getattr(allocation_of(directives(f"#SBATCH {options}")), field) == value


@pytest.mark.parametrize("options", ["-euo pipefail", "--norc", "-x -o errexit"])
def test_a_shells_own_options_are_passed_over(options, read, tmp_path):
    (tmp_path / "inner.sh").write_text('python train.py "$@"\n')

    typed = load_launch(None, ["bash", *options.split(), "inner.sh", "--a", "1"], tmp_path)

    assert typed.arguments == read(f"bash {options} inner.sh --a 1").arguments == ("--a", "1")
    assert read(f"bash {options} -l -c 'python train.py 2'").arguments == ("2",)


@pytest.mark.parametrize(("on", "off"), [("-a", "+a"), ("-eu -o allexport", "+o allexport")])
def test_set_a_exports_a_file_of_variables_whatever_its_comments_hold(on, off, read, tmp_path):
    (tmp_path / "settings.env").write_bytes(b"# caf\xe9\nA=6\n")

    job = read(f"set {on}\nsource settings.env\nset {off}\nB=1\npython train.py\n")

    assert job.start.environment == {"A": "6"}


def test_a_trailing_comma_in_the_visible_devices_adds_no_gpu(read):
    assert launch_of(read("CUDA_VISIBLE_DEVICES=0,1, deepspeed train.py")).processes == 2


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_last_line_may_end_with_a_continuation(newline, read):
    job = read(f"python train.py --a 1 \\{newline}")

    assert job.edited(job.command.set({"b": 2})).arguments == ("--a", "1", "--b", "2")


@pytest.mark.parametrize(("ending", "line"), [(" \\ ", 2), ("", 2), (" \\\n  # --c 3 \\", 3)])
def test_options_after_a_broken_continuation_are_named(ending, line, read):
    job = read(f"python train.py --a 1{ending}\n  --b 2\n")

    assert job.arguments == ("--a", "1")
    assert job.start.notes[-1].startswith(f"without the options from line {line} on")
