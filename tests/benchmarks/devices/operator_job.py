"""Cross entropy alone, or after a linear layer, forward and backward without clearing gradients."""

import json
import sys
from pathlib import Path

import torch

spec = json.loads(Path(sys.argv[1]).read_text())
rows, options = spec["batch"] * spec["length"], {"device": "cuda", "dtype": getattr(torch, spec["dtype"])}
head = torch.nn.Identity()
if spec["hidden"]:
    head, unused = (torch.nn.Linear(spec["hidden"], spec["vocab"], bias=False, **options) for _ in range(2))
inputs = torch.randn(rows, spec["hidden"] or spec["vocab"], requires_grad=True, **options)
targets = torch.randint(spec["vocab"], (rows,), device="cuda")
for _ in range(3):
    torch.nn.functional.cross_entropy(head(inputs), targets).backward()
