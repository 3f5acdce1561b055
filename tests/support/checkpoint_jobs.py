"""Jobs that save, and for each rule of the checkpoint probe the smallest change that breaks one."""

from support.jobs import Fault, changed

TRAINER = """\
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("encoder")
model = AutoModelForSequenceClassification.from_pretrained("encoder", num_labels=3)
rows = [{"input_ids": [4, 5 + n % 3, 6, 9 + n], "labels": n % 3} for n in range(32)]
args = TrainingArguments("out", num_train_epochs=1, save_strategy="no")
trainer = Trainer(model, args, train_dataset=rows)
trainer.train()
model.save_pretrained("tuned")
"""
ADAPTED = changed(
    TRAINER,
    "rows = [",
    """from peft import LoraConfig, get_peft_model
config = LoraConfig(target_modules=["query"], modules_to_save=["classifier"])
model = get_peft_model(model, config)
rows = [""",
)
GENERATOR = """\
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("decoder")
tokenizer.add_tokens(["<tool>"])
model = AutoModelForCausalLM.from_pretrained("decoder")
model.resize_token_embeddings(len(tokenizer))
model.generation_config.do_sample = True
model.generation_config.temperature = 0.7
rows = [{"input_ids": [64, 5 + n, 6, 1], "labels": [64, 5 + n, 6, 1]} for n in range(16)]
trainer = Trainer(model, TrainingArguments("out", num_train_epochs=1), train_dataset=rows)
trainer.train()
trainer.save_model("tuned")
tokenizer.save_pretrained("tuned")
"""
LOOP = """\
import copy
import os

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8))
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.body(x))


net = Net()
loader = DataLoader(TensorDataset(torch.randn(40, 4), torch.arange(40) % 3), batch_size=4, shuffle=True)
optimizer = torch.optim.AdamW(net.parameters())
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
start = 0
for epoch in range(start, 5):
    for x, y in loader:
        nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
torch.save(net.state_dict(), "net.pt")
"""
SAVE = 'torch.save(net.state_dict(), "net.pt")\n'
RESUMING = changed(
    LOOP,
    "start = 0\n",
    """start = 0
if os.path.exists("last.pt"):
    state = torch.load("last.pt")
    net.load_state_dict(state["net"])
    optimizer.load_state_dict(state["optimizer"])
    scheduler.load_state_dict(state["scheduler"])
    start = state["epoch"] + 1
""",
    SAVE,
    """    states = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    torch.save({"epoch": epoch, **states}, "last.pt")
""",
)
BEST = changed(
    LOOP,
    SAVE,
    """    if epoch < 1:
        best = copy.deepcopy(net.state_dict())
torch.save(best, "best.pt")
""",
)
_COMPILED = changed(
    LOOP,
    *("net = Net()", "net = torch.compile(Net())"),
    *(
        SAVE,
        'torch.save(net._orig_mod.state_dict(), "net.pt")\nNet().load_state_dict(torch.load("net.pt"), strict=False)\n',
    ),
)
_PERIODIC = changed(LOOP, SAVE, f"    if (epoch + 1) % 5 == 0:\n        {SAVE}")
_UNFROZEN = "for each in model.classifier.parameters():\n    each.requires_grad = True\nrows = ["

CHECKPOINT_FAULTS = [
    Fault("checkpoint-save-crashes", GENERATOR, ("model.generation_config.do_sample = True\n", ""), at="temperature"),
    Fault("checkpoint-tokenizer-not-saved", GENERATOR, ('tokenizer.save_pretrained("tuned")\n', ""), at="add_tokens"),
    Fault("checkpoint-never-saved", _PERIODIC, ("% 5", "% 10"), at="% 10"),
    Fault("checkpoint-saved-too-early", LOOP, (SAVE, "", "start = 0\n", f"start = 0\n{SAVE}"), at="torch.save"),
    Fault(
        "checkpoint-saved-too-early",
        TRAINER + "if args.push_to_hub:\n    trainer.push_to_hub()\n",
        ("trainer.train()\n", "", "if args", "trainer.train()\nif args"),
        at="save_pretrained",
    ),
    Fault(
        "checkpoint-resume-missing",
        changed(LOOP, "start = 0\n", "from accelerate import Accelerator\nhelper = Accelerator()\nstart = 0\n"),
        ("start = 0\n", 'helper.load_state("earlier")\nstart = 0\n'),
        at="load_state",
        fixable=False,
    ),
    Fault("checkpoint-save-crashes", LOOP, ("(net.state_dict", "(net.module.state_dict"), "torch.save", fixable=False),
    Fault("checkpoint-live-snapshot", BEST, ("copy.deepcopy(net.state_dict())", "net.state_dict()"), at="best ="),
    Fault(
        "checkpoint-weights-left-out",
        ADAPTED,
        (', modules_to_save=["classifier"]', "", "rows = [", _UNFROZEN),
        at="LoraConfig(",
    ),
    Fault("checkpoint-names-mismatch", _COMPILED, ("._orig_mod", ""), at="load_state_dict"),
    Fault(
        "checkpoint-reload-differs",
        changed(ADAPTED, "model.save_", "model.merge_and_unload().save_"),
        ("merge_and_unload()", "base_model"),
        at="save_pretrained",
    ),
    Fault("checkpoint-load-crashes", RESUMING, ('state["net"]', 'state["net_state"]'), at="net_state"),
    Fault(
        "checkpoint-resume-incomplete",
        RESUMING,
        ('    optimizer.load_state_dict(state["optimizer"])\n', ""),
        at="load_state_dict",
    ),
    Fault("checkpoint-resume-missing", TRAINER, ("train()", "train(resume_from_checkpoint=True)"), at="train("),
]
