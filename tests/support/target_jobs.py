"""Jobs that their target accepts, and for each of its refusals the smallest change that brings it."""

from support.jobs import CLASSIFIER, LANGUAGE_MODEL, Fault, changed

T4, AMPERE, MAC = ("t4", None), ("a100", None), ("mac-24", None)

LOAD = "num_labels=2)"
SCALED = changed(
    CLASSIFIER, "eval_steps=4,", "eval_steps=4,\n    fp16=True,", LOAD, 'num_labels=2, attn_implementation="sdpa")'
)
_ADAPTING = 'model = get_peft_model(model, LoraConfig(target_modules=["q_proj"], task_type="CAUSAL_LM"))\n'
QUANTIZED = changed(
    LANGUAGE_MODEL,
    "LIMIT = 32",
    "from peft import LoraConfig, get_peft_model\nfrom transformers import BitsAndBytesConfig\n\nLIMIT = 32",
    'LM.from_pretrained("decoder")\n',
    f'LM.from_pretrained("decoder", quantization_config=BitsAndBytesConfig(load_in_4bit=True))\n{_ADAPTING}',
)
OWN_HEAD = """\
import torch
from transformers import AutoModel

body = AutoModel.from_pretrained("encoder", dtype="float32").to("mps").train()
head = torch.nn.Linear(192, 2).to("mps")
optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()])
tokens, labels = torch.randint(3, 60, (4, 8)).to("mps"), torch.tensor([0, 1, 0, 1], device="mps")
for step in range(100):
    logits = head(body(tokens).pooler_output)
    torch.nn.functional.cross_entropy(logits, labels).backward()
    optimizer.step()
    optimizer.zero_grad()
"""

TARGET_FAULTS = [
    Fault("setup-refused-argument", SCALED, ("fp16=True,", "fp16=True,\n    tf32=True,"), "tf32", device=T4),
    Fault("setup-refused-attention", SCALED, ('"sdpa"', '"flash_attention_2"'), "attn_implementation", device=T4),
    Fault(
        "setup-scaled-half-gradients", SCALED, ("num_labels=2", "num_labels=2, dtype=torch.float16"), "fp16", device=T4
    ),
    Fault(
        "setup-checkpoint-mismatch", SCALED, ("num_labels=2", "num_labels=2, vocab_size=65"), "vocab_size", device=T4
    ),
    Fault("setup-quantized-model", QUANTIZED, (_ADAPTING, ""), "trainer = "),
    Fault("setup-mixed-types", OWN_HEAD, ('"float32"', '"bfloat16"'), "logits = ", device=MAC),
    Fault("setup-wrong-device", OWN_HEAD, ('2).to("mps")', "2).cuda()"), "head = ", device=MAC),
]
