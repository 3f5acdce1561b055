"""Secrets are masked in the forms in which people write them, and ordinary settings are not."""

from itertools import count

import pytest

from diagnose import secrets
from diagnose.jobs.job import load_job
from diagnose.privacy.secrets_in_files import secrets_of
from diagnose.secrets import redact, remember, remember_arguments

KEY = "4f9c2b7e81d3a6f05c9e7b2d48a1f3c6e0b5d7a9"
PASSWORD = "Tr0ub4dor&3"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ('wandb.login(key="{}")', KEY),
        ("login('{}', add_to_git_credential=True)", KEY),
        ('os.environ["WANDB_API_KEY"] = "{}"', KEY),
        ('os.environ.setdefault("DB_PASSWORD", "{}")', "letmein"),
        ('os.getenv("HF_TOKEN") or "{}"', "not-a-known-form"),
        ('parser.add_argument("--wandb_key", type=str, default="{}")', KEY),
        ('    api_key: Optional[str] = "{}"', "my own words"),
        ('connect(host="db", password="{}")', PASSWORD),
        ('{{"apiKey": "{}", "n": 1}}', "abc-def"),
        ("Namespace(lr=0.1, token='{}')", "not-a-known-form"),
        ("['train.py', '--token', '{}']", "s3cret-value"),
        ("unrecognized arguments: --wandb_key {}", KEY),
        ("train.py --token={} --lr 1", "plainletters"),
        ("train.py --db-password '{}'", "two words"),
        ("export DB_PASSWORD={}", "letmein"),
        ("%env WANDB_API_KEY {}", KEY),
        ("!wandb login --relogin {}", KEY),
        ("!curl -u me:{} https://host", PASSWORD),
        ("hub_token: {}", "s3cret-value"),
        ("+  hub_token: {}  # Mine.", "s3cret-value"),
        ("postgresql://me:{}@db:5432/rows", "p@ss:word"),
        ("redis://:{}@cache", "letmein"),
        ("https://{}@github.com/me/repo", KEY),
        ("https://store/rows.csv?sv=1&sig={}&se=2", KEY),
        ("Server=db;Pwd={};Uid=me", "Tr0ub4dor"),
        ('header = "Bearer {}"', "abc.def-123"),
        ("Authorization: Basic {}", "bWU6bGV0bWVpbg=="),
        ('get(url, auth=("me", "{}"))', "letmein"),
        ('smtp.login(user, "{}")', "letmein"),
        ("https://hooks.slack.com/services/{}", "T000/B000/abcDEF123"),
        ("see {}.", "github_pat_" + KEY),
        ("see {}.", "hf_" + "AbCd" * 8),
        ('password = "{}', "cut-sh"),
    ],
    ids=count(),  # Or the secret would be in the environment, as part of the test's name.
)
def test_a_secret_is_masked_by_its_form_or_its_name(line, secret):
    assert redact(line.format(secret)) == line.format("***")


@pytest.mark.parametrize(
    "line",
    [
        'tokenizer.pad_token = "<|pad|>"',
        "tokenizer.pad_token = tokenizer.eos_token",
        'eos_token: "end_of_turn_1"',
        'special = {"token": "[MASK]", "mask_token": "extra_id_0"}',
        "--max_tokens 4096 --max_new_tokens=128 --pad_token PAD_TOKEN",
        'rows.sort(key="text"); text_key="input_ids_2"; key = "layer_norm1.weight"',
        'metric_key_prefix="eval"; token_type_ids="segment2"; tokenizer="bert-base-uncased"',
        "from_pretrained(name, token=args.hf_token, use_auth_token=True)",
        'login(token=os.environ["HF_TOKEN"]); connect(password=password, api_key=API_KEY)',
        'api_key = os.getenv("OPENAI_API_KEY")',
        'HF_TOKEN = userdata.get("HF_TOKEN")',
        'headers = {"Authorization": f"Bearer {token}"}',
        'parser.add_argument("--token", "-t", help="Your token.")',
        "the following arguments are required: --token, --password",
        "--token is missing, and password: field required",
        "hub_token: ${HF_TOKEN}",
        'password_file="secrets/db.txt"; token = "hello"',
        f'revision="{KEY}"',
        "hf_hub_download(repo); average_tokens_across_devices: true; forward_pass=fused_v2",
        "KeyError: 'input_ids2'",
        "https://huggingface.co:443/me/model@main",
    ],
)
def test_ordinary_words_and_settings_stay(line):
    assert redact(line) == line


@pytest.mark.parametrize(
    "words",
    [["--wandb_key", "{}"], ["--token={}"], ["logger.api_key={}"], ["--db", "mysql://me:{}@db"], ["--password", "{}"]],
)
def test_the_value_of_an_argument_is_masked_wherever_it_turns_up(words):
    remember_arguments(["--lr", "0.0001", "--text_key", "sentence1", *(each.format("open-sesame") for each in words)])

    assert redact("open-sesame fails on sentence1 at 0.0001") == "*** fails on sentence1 at 0.0001"


@pytest.mark.parametrize(
    ("name", "value", "is_masked"),
    [
        ("DB_PASSWORD", "hunter2", True),
        ("PGPASSWORD", "letmein", True),
        ("DB_PASS", "letmein", True),
        ("SECRET_KEY_BASE", "some thing", True),
        ("ACME_KEY", "one-of-ours", True),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("HF_TOKEN_PATH", "/home/me/token", False),
        ("PWD", "/home/me/project1234567890", False),
        ("MAX_TOKENS", "4096", False),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true", False),
    ],
)
def test_so_is_that_of_a_variable(name, value, is_masked, monkeypatch):
    monkeypatch.setenv(name, value)

    assert redact(f"got {value}.") == ("got ***." if is_masked else f"got {value}.")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"refused {KEY[:5]}", "refused ***"),
        (f"(refused {KEY[:9]}). Try again", "(refused ***). Try again"),
        (f"input_value='{KEY[:8]}...{KEY[-8:]}'", "input_value='***...***'"),
        ("https://db/?p=Tr0ub4dor%263", "https://db/?p=***"),
        ("a train of thought in training", "a train of thought in training"),
    ],
)
def test_what_a_cut_or_an_encoding_leaves_of_it_is_masked_too(text, masked):
    remember([KEY, PASSWORD, "training-pass-9"])

    assert redact(text) == masked


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("train.py", 'MINE = "letmein"\nwandb.login(\n    key=K,\n    password=MINE,\n)'),
        ("train.py", 'parser.add_argument(\n    "-p",\n    "--password",\n    default="letmein",\n)'),
        ("train.py", 'class Settings:\n    hub_token: str = field(\n        default="letmein"\n    )'),
        ("train.py", 'user, password = "me", "letmein"'),
        ("train.py", 'def connect(host, secret=(\n    "letmein"\n)): ...'),
        (".env", "export DB_PASSWORD='letmein'  # Mine.\nEPOCHS=3"),
        ("job.yaml", "wandb:\n  key: letmein\n  project: mine\ntext_key: body"),
    ],
)
def test_the_secrets_of_a_jobs_files_are_known_by_value(file, content, tmp_path):
    (tmp_path / "train.py").write_text("settings = load('job.yaml')")
    (tmp_path / file).write_text(content)

    remember(secrets_of(load_job("train.py", cwd=tmp_path)))

    assert redact("letmein, mine and body") == "***, mine and body"


def test_a_column_of_data_is_not_taken_for_as_many_secrets(make_job):
    rows = [{"token": f"word-{number}"} for number in range(100)]

    assert set(secrets_of(make_job(f"password = 'letmein'\nrows = {rows}"))) == {"letmein"}
