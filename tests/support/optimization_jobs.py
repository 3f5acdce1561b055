"""Healthy training loops, and for each rule of the optimization probe the smallest change that breaks one."""

from support.jobs import CLASSIFIER, Fault, changed

LOOP = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
data = TensorDataset(torch.randn(400, 4), torch.arange(400) % 3)
loader = DataLoader(data, batch_size=4, shuffle=True)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5 * len(loader))
for epoch in range(5):
    for number, (x, y) in enumerate(loader, 1):
        loss = F.cross_entropy(net(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
"""
_CLIP, _STEP = "        nn.utils.clip_grad_norm_(net.parameters(), 1.0)\n", "        optimizer.step()\n"
_SCHEDULE, _CLEAR = "        scheduler.step()\n", "        optimizer.zero_grad()\n"
_UPDATE = _CLIP + _STEP + _SCHEDULE + _CLEAR
_ONE_CYCLE = "OneCycleLR(optimizer, 0.1, total_steps=5 * len(loader))"
ACCUMULATING = changed(
    LOOP,
    *(_UPDATE, "        if number % 4 == 0:\n" + _UPDATE.replace("        ", "            ")),
    *("5 * len(loader)", "5 * len(loader) // 4"),
)
BY_EPOCH = changed(LOOP, _ONE_CYCLE, "CosineAnnealingLR(optimizer, 5)", _SCHEDULE, "") + "    scheduler.step()\n"
_PLAIN = changed(LOOP, _SCHEDULE, "", f"scheduler = torch.optim.lr_scheduler.{_ONE_CYCLE}\n", "")
_PLAIN_ACCUMULATING = changed(_PLAIN, _STEP + _CLEAR, f"        if number % 4 == 0:\n    {_STEP}    {_CLEAR}")
_SCALED = changed(
    _PLAIN,
    *("for epoch", 'scaler = torch.amp.GradScaler("cuda")\nfor epoch'),
    *("loss.backward()", "scaler.scale(loss).backward()\n        scaler.unscale_(optimizer)"),
    *("optimizer.step()", "scaler.step(optimizer)\n        scaler.update()"),
)
GAN = """\
import torch
from torch import nn

make, judge = nn.Linear(2, 4), nn.Linear(4, 1)
making, judging = torch.optim.Adam(make.parameters()), torch.optim.Adam(judge.parameters())
for real in torch.randn(50, 8, 4):
    fake = make(torch.randn(8, 2))
    judging.zero_grad()
    (judge(fake).mean() - judge(real).mean()).backward()
    judging.step()
    making.zero_grad()
    (-judge(make(torch.randn(8, 2))).mean()).backward()
    making.step()
"""
PRETRAINED = """\
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("encoder")
model = AutoModelForSequenceClassification.from_pretrained("encoder")
model.train()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    batch = tokenizer(["w1 w2 w3 w4 w5 w6", "w7"], padding=True, return_tensors="pt")
    output = model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=torch.tensor([0, 1]))
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
REPLICATED = changed(
    _PLAIN,
    *("DataLoader, Tensor", "DataLoader, DistributedSampler, Tensor"),
    "data = ",
    """torch.distributed.init_process_group("gloo", rank=0, world_size=2)
net = nn.parallel.DistributedDataParallel(net)
data = """,
    *("shuffle=True", "sampler=DistributedSampler(data)"),
    *("    for number", "    loader.sampler.set_epoch(epoch)\n    for number"),
)
_SET_EPOCH = "    loader.sampler.set_epoch(epoch)\n"
_AVERAGED = changed(LOOP, "for epoch", "average = nn.Identity()\nfor epoch") + "if not net:\n    average.step()\n"
_REPLACED = "net[2] = nn.Linear(8, 3)\n"
_WARM = changed(CLASSIFIER, "eval_steps=4,", "eval_steps=4,\n    warmup_steps=2,")

OPTIMIZATION_FAULTS = [
    Fault("optimization-gradients-kept", LOOP, (_CLEAR, ""), "optimizer.step"),
    Fault("optimization-gradients-kept", ACCUMULATING, (f"    {_CLEAR}", ""), "optimizer.step"),
    Fault("optimization-gradients-kept", GAN, ("    making.zero_grad()\n", ""), "making.step"),
    Fault(
        "optimization-gradients-dropped",
        ACCUMULATING,
        (f"    {_CLEAR}", "", "        loss = ", f"{_CLEAR}        loss = "),
        "zero_grad",
    ),
    Fault("optimization-clip-misplaced", LOOP, (_CLIP + _STEP, _STEP + _CLIP), "clip_grad"),
    Fault("optimization-clip-misplaced", _SCALED, ("        scaler.unscale_(optimizer)\n", ""), "clip_grad"),
    Fault("optimization-scaler-misused", _SCALED, ("        scaler.update()\n", ""), "scaler.unscale_"),
    Fault("optimization-never-steps", _PLAIN_ACCUMULATING, ("% 4", "% 128"), "% 128"),
    Fault("optimization-never-steps", GAN, ("    making.step()\n", ""), "Adam(make", fixable=False),
    Fault(
        "optimization-tensors-left-out",
        changed(LOOP, "data = ", _REPLACED + "data = "),
        (_REPLACED, "", "for epoch", _REPLACED + "for epoch"),
        "SGD",
    ),
    Fault("optimization-schedule-length", LOOP, (_SCHEDULE + _CLEAR, _CLEAR + _SCHEDULE[4:]), "scheduler.step"),
    Fault("optimization-schedule-length", LOOP, (_SCHEDULE, ""), "OneCycleLR"),
    Fault("optimization-schedule-length", _AVERAGED, (_SCHEDULE, ""), "OneCycleLR"),
    Fault("optimization-schedule-length", BY_EPOCH, ("    scheduler.step()\n", _SCHEDULE), "scheduler.step"),
    Fault("optimization-rate-wasted", _WARM, ("warmup_steps=2", "warmup_steps=500"), "warmup_steps"),
    Fault(
        "optimization-rate-wasted",
        changed(BY_EPOCH, "CosineAnnealingLR(optimizer, 5)", "StepLR(optimizer, 2)"),
        ("    scheduler.step()\n", _SCHEDULE),
        "scheduler.step",
    ),
    Fault("optimization-eval-mode", PRETRAINED, ("model.train()\n", ""), "output = model("),
    Fault(
        "optimization-loss-input",
        changed(_PLAIN, "cross_entropy(net(x)", "nll_loss(net(x).log_softmax(1)"),
        (".log_softmax(1)", ""),
        "nll_loss",
    ),
    Fault("optimization-loss-not-finite", LOOP, ("randn(400, 4)", "zeros(400, 4) / 0"), "backward", fixable=False),
    Fault(
        "optimization-unsharded-data",
        REPLICATED,
        ("sampler=DistributedSampler(data)", "shuffle=True", _SET_EPOCH, ""),
        "loader = ",
    ),
    Fault("optimization-same-order", REPLICATED, (_SET_EPOCH, ""), "for number"),
    Fault(
        "optimization-unused-parameters",
        REPLICATED,
        ("net = nn.parallel", "net[0].spare = nn.Linear(2, 2)\nnet = nn.parallel"),
        "DistributedDataParallel",
    ),
]

# They look like one of the faults, or would once a rehearsal has shortened them.
SUSPICIOUS = {
    "cleared and stepped in different turns": changed(
        _PLAIN_ACCUMULATING,
        f"    {_CLEAR}",
        "",
        "        loss = ",
        f"        if number % 4 == 1:\n    {_CLEAR}        loss = ",
    ),
    "cleared by hand": changed(
        _PLAIN, _CLEAR, "        for each in net.parameters():\n            each.grad.data.zero_()\n"
    ),
    "a closure": changed(
        _PLAIN,
        *("SGD(net.parameters(), lr=0.1)", "LBFGS(net.parameters(), max_iter=3)"),
        "        loss = F.cross_entropy(net(x), y)\n        loss.backward()\n" + _CLIP + _STEP + _CLEAR,
        f"        def closure():\n    {_CLEAR}            loss = F.cross_entropy(net(x), y)\n"
        "            loss.backward()\n            return loss\n        optimizer.step(closure)\n",
    ),
    "left at its last step": changed(
        LOOP,
        "5 * len(loader)",
        "30",
        _CLEAR,
        _CLEAR + "        if scheduler.last_epoch == 29:\n            break\n    break\n",
    ),
    "a phase for validation": changed(
        BY_EPOCH,
        "    for number, (x, y) in enumerate(loader, 1):\n",
        '    for phase in ("train", "valid"):\n      for number, (x, y) in enumerate(loader, 1):\n',
        *("        loss.backward()\n", '        if phase == "valid":\n            continue\n        loss.backward()\n'),
    ),
    "only the head is optimized": changed(_PLAIN, "SGD(net.parameters()", "SGD(net[2].parameters()"),
    "eval mode by choice": changed(PRETRAINED, "model.train()", "model.eval()"),
}
