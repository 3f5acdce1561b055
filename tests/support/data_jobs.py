"""Healthy jobs, and for each rule of the data probe the smallest change that breaks one. Also some of `labels`."""

from support.jobs import CLASSIFIER, LANGUAGE_MODEL, OWN_LOOP, SFT, Fault, changed
from support.optimization_jobs import LOOP, PRETRAINED

SPLIT = """\
from datasets import Dataset, concatenate_datasets
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("encoder")
model = AutoModelForSequenceClassification.from_pretrained("encoder", num_labels=3)
texts = [f"w{n % 50 + 8} w1 w2 w3 w4 w5 w{n // 50 + 6}" + " w0" * (n % 7 * 4) for n in range(90)]
data = Dataset.from_dict({"text": texts, "topic": ["abc"[n % 3] for n in range(90)]})
train, valid = data.train_test_split(0.3, seed=0).values()


def prepare(rows):
    names = ["a", "b", "c"]
    rows = rows.map(lambda row: {"label": names.index(row["topic"])})
    return rows.map(lambda row: tokenizer(row["text"], truncation=True, max_length=64), remove_columns="topic")


args = TrainingArguments("out", eval_strategy="epoch")
Trainer(model, args, train_dataset=prepare(train), eval_dataset=prepare(valid), processing_class=tokenizer).train()
"""
_SPLIT = "data.train_test_split"
BIG = changed(SPLIT, "range(90)", "range(9000)", "w{n // 50 + 6}", "w{n // 50 % 50} w{n // 2500}")
CHAT = changed(
    SFT,
    '{"prompt": "w1 w2 w3 w4 w5 w6 w7 w8 ", "completion": "w9 w10 w11"}',
    '{"messages": [{"role": "user", "content": "w1 w2"}, {"role": "assistant", "content": "w3 w4"}]}',
    "data = ",
    """from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("decoder")
tokenizer.chat_template = "{% for m in messages if m.role in ('user', 'assistant') %}{{ m.content }} [EOS] {% endfor %}"
data = """,
    *("train_dataset=data", "train_dataset=data, processing_class=tokenizer"),
)
_WITH_BOS = changed(
    SFT,
    '{"prompt": "w1 w2 w3 w4 w5 w6 w7 w8 ", "completion": "w9 w10 w11"}',
    '{"text": " w1 w2 w3 w4"}',
    "data = ",
    """from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("decoder", bos_token="[UNK]")
tokenizer.backend_tokenizer.post_processor = TemplateProcessing("[UNK] $A", special_tokens=[("[UNK]", 2)])
data = """,
    *("train_dataset=data", "train_dataset=data, processing_class=tokenizer"),
)
_OTHER_TOKENIZER = """\
import json, shutil
shutil.copytree("encoder", "other")
saved = json.load(open("other/tokenizer.json"))
saved["model"]["vocab"] |= {f"w{n}": 63 - n for n in range(61)}
json.dump(saved, open("other/tokenizer.json", "w"))
tokenizer = """
_RARE_TOKEN = changed(
    SPLIT,
    *("range(90)", "range(900)"),
    *("texts = ", 'tokenizer.add_tokens(["rare"])\nmodel.resize_token_embeddings(len(tokenizer))\ntexts = '),
    *("\n\n\ndef prepare", '\ntrain = train.add_item({"text": "w1 w2 rare", "topic": "a"})\n\n\ndef prepare'),
)
_BY_HAND = changed(LOOP, "F.cross_entropy(net(x), y)", "-net(x).log_softmax(1)[range(len(y)), y].mean()")
_TESTED_FIRST = changed(
    LOOP,
    "for epoch",
    "with torch.no_grad():\n    print(F.cross_entropy(net(data[:9][0]), data[:9][1]))\nfor epoch",
)
_TOKENS_TESTED_FIRST = changed(
    _TESTED_FIRST,
    *("nn.Linear(4, 8)", "nn.Embedding(9, 2), nn.Flatten()"),
    *("torch.randn(400, 4)", "torch.arange(1600).view(400, 4) % 9"),
)
_WITH_CRITIC = changed(
    LOOP,
    *("data = ", "critic = nn.Linear(4, 1)\ndef value(x):\n    return critic(x).mean()\ndata = "),
    *("SGD(net.parameters()", "SGD([*net.parameters(), *critic.parameters()]"),
    *("net(x), y)", "net(x), y) + value(x)"),
)
_SQUARES = changed(OWN_LOOP, "(8, 3)", "(8, 1)", "F.cross_entropy(net(x), y)", "((net(x)[:, 0] - y) ** 2).mean()")
_ANSWERS = (
    changed(
        CLASSIFIER.partition("def score")[0],
        *("SequenceClassification", "QuestionAnswering", ", num_labels=2", ""),
        *('"label": row["grade"]', '"start_positions": row["grade"], "end_positions": 2', "1 + n % 5", "3 + n % 5"),
    )
    + 'Trainer(model, TrainingArguments("out"), train_dataset=data, processing_class=tokenizer).train()\n'
)
_MARKED = changed(
    LANGUAGE_MODEL,
    *(
        "LIMIT = 32\n",
        "",
        "[:LIMIT]",
        "",
        "\n\n\ndef encode",
        '\nmarker = tokenizer("w8 w9")["input_ids"]\n\n\ndef encode',
    ),
    "    return {",
    "    start = next((k + 2 for k in range(len(ids)) if ids[k : k + 2] == marker), len(ids))\n    return {",
    *("([-100] * len(prompt) + reply)", "[-100] * start + ids[start:]"),
    *("    prompt = ", '    template = "w8 w9"\n    prompt = '),
)
_SCORED = changed(
    CLASSIFIER,
    *(
        "num_labels=2",
        "num_labels=3",
        "n % 2",
        "n % 3",
        "def score",
        "from sklearn.metrics import f1_score\n\n\ndef score",
    ),
    *('"mistakes": 1 - accuracy', '"f1": f1_score(p.label_ids, p.predictions.argmax(-1), average="macro")'),
)

DATA_FAULTS = [
    Fault("data-eval-in-training", SPLIT, (_SPLIT, "concatenate_datasets([data, data]).train_test_split"), "_split"),
    Fault(
        "data-eval-in-training",
        BIG,
        (_SPLIT, "concatenate_datasets([data, data]).train_test_split"),
        "_split",
        fixable=False,
    ),
    Fault(
        "data-class-ids-differ",
        SPLIT,
        ('["a", "b", "c"]', 'list(dict.fromkeys(rows["topic"]))'),
        "names.index",
        fixable=False,
    ),
    Fault(
        "data-sorted-by-class",
        changed(LOOP, "arange(400) % 3", "arange(400) // 134"),
        (", shuffle=True", ""),
        "loader = ",
    ),
    Fault(
        "data-token-out-of-range", _RARE_TOKEN, ("model.resize_token_embeddings(len(tokenizer))\n", ""), "add_tokens"
    ),
    Fault(
        "data-wrong-tokenizer",
        changed(PRETRAINED, "tokenizer = ", _OTHER_TOKENIZER),
        ('Tokenizer.from_pretrained("encoder")', 'Tokenizer.from_pretrained("other")'),
        "AutoTokenizer.from",
    ),
    Fault("data-double-bos", _WITH_BOS, ('"text": "', '"text": tokenizer.bos_token + "'), "Dataset.from_list"),
    Fault("data-padding-unmasked", PRETRAINED, (' attention_mask=batch["attention_mask"],', ""), "output = model("),
    Fault("data-padding-unmasked", PRETRAINED, ('["attention_mask"]', '["attention_mask"] | 1'), "output = model("),
    Fault("data-text-cut", SPLIT, ("max_length=64", "max_length=7"), "max_length"),
    Fault("data-text-cut", _WITH_BOS, ('w4"', 'w4" * 40'), "max_length"),
    Fault(
        "data-rows-dropped",
        changed(SPLIT, "train, valid", 'data = data.filter(lambda row: len(row["text"].split()) <= 32)\ntrain, valid'),
        (".split())", ")"),
        "filter",
        fixable=False,
    ),
    Fault("data-chat-roles", CHAT, ('"role": "assistant"', '"role": "gpt"'), '"gpt"'),
    Fault(
        "labels-out-of-range", _BY_HAND, ("% 3)", "% 3 + 3 * (torch.arange(400) == 8))"), "log_softmax", fixable=False
    ),
    Fault("labels-out-of-range", _TESTED_FIRST, ("(8, 3)", "(8, 2)"), "print(F.cross", fixable=False),
    Fault("labels-out-of-range", _TOKENS_TESTED_FIRST, ("Embedding(9", "Embedding(8"), "print(F.cross", fixable=False),
    Fault("labels-no-gradient", _WITH_CRITIC, ("critic(x).mean()", "critic(x).detach().mean()"), "return critic"),
    Fault("labels-wrong-type", _SQUARES, ("[:, 0]", ""), "** 2"),
    Fault("labels-answer-positions", _ANSWERS, ('"end_positions": 2', '"end_positions": 9'), "start_", fixable=False),
    Fault(
        "labels-no-head",
        CLASSIFIER,
        ("AutoModelForSequenceClassification", "AutoModel", ", num_labels=2", ""),
        "AutoModel.from",
    ),
    Fault(
        "labels-no-gradient",
        OWN_LOOP,
        ("loss.backward()", "torch.tensor(loss.item(), requires_grad=True).backward()"),
        "loss.item",
    ),
    Fault("labels-all-ignored", _MARKED, ('tokenizer("w8 w9")', 'tokenizer("w8 w90")'), "marker = "),
    Fault("eval-metrics-crash", _SCORED, (', average="macro"', ""), "f1_score("),
]

SUSPICIOUS = {
    "a few duplicates": changed(SPLIT, _SPLIT, "concatenate_datasets([data, data.select(range(4))]).train_test_split"),
    "toy rows": changed(SPLIT, "w{n % 50 + 8}", "w8", "w{n // 50 + 6}", "w6", "n % 7", "n % 3"),
    "split after only a sample was prepared": changed(
        BIG,
        *("train, valid = data.train_test_split(0.3, seed=0).values()\n", ""),
        *("args = ", "train, valid = prepare(data).train_test_split(0.3, seed=0).values()\nargs = "),
        *("prepare(train)", "train", "prepare(valid)", "valid"),
    ),
    "an adapter on an encoder": changed(
        SPLIT,
        "texts = ",
        "from peft import LoraConfig, get_peft_model\n"
        'model = get_peft_model(model, LoraConfig(target_modules=["query"], task_type="SEQ_CLS"))\ntexts = ',
    ),
    "one topic is chosen": changed(
        SPLIT, "train, valid", 'data = data.filter(lambda row: row["text"].startswith("w1"))\ntrain, valid'
    ),
}
