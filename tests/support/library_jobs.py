"""Healthy jobs for TRL's trainers, sentence-transformers and the packages that need a GPU."""

# ruff: noqa: E501

_WORDS = """\
def words(start, count):
    return " ".join(f"w{(start * 7 + place) % 60}" for place in range(count))


"""

DPO = f"""\
from datasets import Dataset
from trl import DPOConfig, DPOTrainer

{_WORDS}rows = [{{"prompt": words(n, 12), "chosen": " " + words(n + 1, 8), "rejected": " " + words(n + 2, 6)}} for n in range(64)]
args = DPOConfig("out", per_device_train_batch_size=8, max_length=64, bf16=False, save_strategy="no")
trainer = DPOTrainer("decoder", args=args, train_dataset=Dataset.from_list(rows))
trainer.train()
"""
KTO = DPO.replace("DPO", "KTO")
REWARD = DPO.replace("DPO", "Reward")

GRPO = f"""\
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

{_WORDS}def correct(completions, answer, **_):
    return [float(text.strip() == wanted) for text, wanted in zip(completions, answer)]


rows = [{{"prompt": words(n, 5 + n % 9), "answer": "never said"}} for n in range(64)]
args = GRPOConfig(
    "out",
    per_device_train_batch_size=8,
    gradient_accumulation_steps=4,
    num_generations=16,
    max_completion_length=24,
    mask_truncated_completions=True,
    beta=0.04,
    bf16=False,
    save_strategy="no",
)
trainer = GRPOTrainer("decoder", reward_funcs=correct, args=args, train_dataset=Dataset.from_list(rows))
trainer.train()
"""
RLOO = GRPO.replace("GRPO", "RLOO")

UNSLOTH = f"""\
from unsloth import FastLanguageModel, is_bfloat16_supported
from unsloth.chat_templates import get_chat_template, standardize_sharegpt, train_on_responses_only
from datasets import Dataset
from transformers import TrainingArguments
from trl import SFTTrainer

{_WORDS}model, tokenizer = FastLanguageModel.from_pretrained(model_name="decoder", max_seq_length=64, load_in_4bit=True)
model = FastLanguageModel.get_peft_model(model, r=4, use_gradient_checkpointing="unsloth", random_state=1, loftq_config=None)
template = "{{% for turn in messages %}}{{{{ 'w60' if turn.role == 'user' else 'w59 w58' }}}} {{{{ turn.content }}}} [EOS] {{% endfor %}}"
tokenizer = get_chat_template(tokenizer, chat_template=(template, "[EOS]"))
turns = [[{{"from": "human", "value": words(n, 6)}}, {{"from": "gpt", "value": words(n + 1, 6)}}] for n in range(32)]
data = standardize_sharegpt(Dataset.from_dict({{"conversations": turns}}))
data = data.map(lambda row: {{"text": tokenizer.apply_chat_template(row["conversations"], tokenize=False)}}, remove_columns="conversations")
trainer = SFTTrainer(
    model=model,
    tokenizer=tokenizer,
    train_dataset=data,
    dataset_text_field="text",
    max_seq_length=64,
    args=TrainingArguments("out", fp16=not is_bfloat16_supported(), bf16=is_bfloat16_supported(), optim="adamw_8bit"),
)
trainer = train_on_responses_only(trainer, instruction_part="w60", response_part="w59 w58")
trainer.train()
FastLanguageModel.for_inference(model)
model.save_pretrained_merged("merged", tokenizer)
"""

OWN_KERNELS = """\
import torch
import triton
import triton.language as tl
import xformers.ops
from apex.normalization import FusedLayerNorm
from deepspeed.ops.adam import FusedAdam
from flash_attn import flash_attn_func
from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss


@triton.autotune([triton.Config({"BLOCK": 8}, num_warps=1)], key=["count"])
@triton.jit
def double(pointer, count, BLOCK: tl.constexpr):
    tl.store(pointer, 2 * tl.load(pointer))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = torch.nn.Embedding(64, 32), FusedLayerNorm(32), torch.nn.Linear(32, 64)
        self.loss = LigerFusedLinearCrossEntropyLoss()

    def forward(self, tokens):
        heads = self.norm(self.embed(tokens[:, :-1])).unflatten(2, (2, 16))
        heads = flash_attn_func(heads, heads, heads, causal=True)
        heads = xformers.ops.memory_efficient_attention(heads, heads, heads, xformers.ops.LowerTriangularMask())
        return self.loss(self.head.weight, heads.reshape(-1, 32), tokens[:, 1:].flatten(), self.head.bias)


model = Model().cuda()
optimizer = FusedAdam(model.parameters(), lr=1e-3, adam_w_mode=True)
for step in range(20):
    model(torch.randint(64, (4, 17)).cuda()).backward()
    optimizer.step()
    optimizer.zero_grad()
"""

EMBEDDING = f"""\
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.evaluation import EmbeddingSimilarityEvaluator
from sentence_transformers.sentence_transformer.losses import MatryoshkaLoss, MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

{_WORDS}model = SentenceTransformer(modules=[Transformer("encoder"), Pooling(192), Dense(192, 96)])
pairs = Dataset.from_list([{{"anchor": words(n, 20), "positive": words(n + 1, 30)}} for n in range(512)])
scores = [n % 5 / 4 for n in range(512)]
evaluator = EmbeddingSimilarityEvaluator(list(pairs["anchor"]), list(pairs["positive"]), scores, name="dev")
loss = MatryoshkaLoss(model, MultipleNegativesRankingLoss(model), [96, 48])
args = SentenceTransformerTrainingArguments(
    "out",
    per_device_train_batch_size=16,
    eval_strategy="epoch",
    save_strategy="epoch",
    load_best_model_at_end=True,
    metric_for_best_model="eval_dev_spearman_cosine",
)
SentenceTransformerTrainer(model, args, train_dataset=pairs, loss=loss, evaluator=evaluator).train()
model.save_pretrained("final")
assert SentenceTransformer("final").encode(["w1 w2"]).shape == (1, 96)
"""

FIT = f"""\
from sentence_transformers import InputExample, SentenceTransformer, losses
from torch.utils.data import DataLoader

{_WORDS}model = SentenceTransformer("encoder")
examples = [InputExample(texts=[words(n, 20), words(n + 1, 30)], label=n % 3) for n in range(256)]
loader = DataLoader(examples, shuffle=True, batch_size=32)
loss = losses.SoftmaxLoss(model, model.get_embedding_dimension(), num_labels=3)
model.fit(train_objectives=[(loader, loss)], epochs=2, warmup_steps=1, output_path="out")
"""

RERANKER = f"""\
from datasets import Dataset
from sentence_transformers import CrossEncoder, CrossEncoderTrainer, CrossEncoderTrainingArguments
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss

{_WORDS}model = CrossEncoder("encoder", num_labels=1)
rows = [{{"query": words(n, 5), "passage": words(n, 300 if n == 77 else 20), "label": n % 2}} for n in range(256)]
data = Dataset.from_list(rows)
args = CrossEncoderTrainingArguments("out", per_device_train_batch_size=16, eval_strategy="epoch", save_strategy="no")
CrossEncoderTrainer(model, args, train_dataset=data, eval_dataset=data, loss=BinaryCrossEntropyLoss(model)).train()
print(model.predict([(row["query"], row["passage"]) for row in rows]).shape)
"""


def passed(result):
    return {probe.name for probe in result.probes if probe.status == "passed"}


def found(result):
    return [(finding.code, finding.fix and finding.fix.status) for finding in result.findings]
