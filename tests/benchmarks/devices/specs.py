"""The reference jobs, as settings of job.py."""


def llama(width, layers, heads, groups, inner, kind="llama", vocabulary=128256, **more):
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": inner, "vocab_size": vocabulary}
    return {"model_type": kind, "num_attention_heads": heads, "num_key_value_heads": groups, **sizes, **more}


GPT2 = {"model_type": "gpt2"}
DISTILGPT2 = {"model_type": "gpt2", "n_layer": 6}
BERT = {"model_type": "bert"}
T5 = {"model_type": "t5", "decoder_start_token_id": 0}
LLAMA_1B = llama(2048, 16, 32, 8, 8192, tie_word_embeddings=True, max_position_embeddings=8192)
LLAMA_8B = llama(4096, 32, 32, 8, 14336, max_position_embeddings=8192)
QWEN = llama(896, 24, 14, 2, 4864, "qwen2", 151936, tie_word_embeddings=True)
GEMMA = llama(640, 18, 4, 1, 2048, "gemma3_text", 262144, head_dim=256, sliding_window=512)
MIXTRAL = llama(1024, 4, 16, 4, 2048, "mixtral", 32000)
NEO = {"model_type": "gpt_neo", "hidden_size": 768, "num_layers": 12, "num_heads": 12}
NEO["attention_types"] = [[["global", "local"], 6]]
BART = {"model_type": "bart", "encoder_layers": 6, "decoder_layers": 6}

CLASSES, SEQ2SEQ, IMAGES = ({"task": name} for name in ("SequenceClassification", "Seq2SeqLM", "ImageClassification"))
HALF = {"dtype": "bfloat16"}
LORA = {"lora": {"r": 16, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}}
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "bfloat16"}
VARIED, PADDED = {"lengths": "varied", "steps": 40}, {"lengths": "padded"}
# Without cuDNN's attention, a Hopper card chooses the kernels that an Ampere or Ada card does.
AMPERE = {"environment": {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}}
EXPANDABLE = {"environment": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}}


def job(config, batch, length, *extras, **arguments):
    spec = {"config": config, "batch": batch, "length": length, "arguments": arguments}
    return spec | {name: value for extra in extras for name, value in extra.items()}


ACCELERATED = {
    "distilgpt2": job(DISTILGPT2, 24, 128, gradient_accumulation_steps=2),
    "gpt2-bf16": job(GPT2, 8, 512, bf16=True, gradient_accumulation_steps=2),
    "gpt2-fp16-eager": job(GPT2, 4, 512, {"loading": {"attn_implementation": "eager"}}, fp16=True),
    "bert-padded": job(BERT, 16, 512, CLASSES, PADDED),
    "bert-fp16-ampere": job(BERT, 32, 300, CLASSES, PADDED, AMPERE, fp16=True, optim="adamw_torch"),
    "t5-adafactor": job(T5, 16, 256, SEQ2SEQ, PADDED, optim="adafactor"),
    "llama-1b": job(LLAMA_1B, 2, 1024, HALF, bf16=True, gradient_accumulation_steps=2),
    "llama-1b-lora-ampere": job(LLAMA_1B, 2, 2048, HALF, LORA, AMPERE, bf16=True, gradient_checkpointing=True),
    "llama-1b-qlora": job(
        LLAMA_1B, 2, 512, HALF, LORA, {"quantization": NF4, "prepare_for_kbit": True}, bf16=True, optim="adamw_8bit"
    ),
    "llama-1b-int8": job(LLAMA_1B, 2, 256, HALF, LORA, {"quantization": {"load_in_8bit": True}}),
    "qwen-fp32": job(QWEN, 2, 1024, optim="adamw_bnb_8bit"),
    "qwen-varied": job(QWEN, 4, 1536, HALF, VARIED, {"loading": {"device_map": "auto"}}, bf16=True),
    "qwen-sft": job(QWEN, 8, 1024, HALF, PADDED, {"trl": "SFT"}),
    "qwen-dpo-lora": job(QWEN, 4, 512, HALF, LORA, PADDED, {"trl": "DPO"}),
    "vit": job({"model_type": "vit"}, 64, 224, IMAGES, bf16=True),
    "resnet": job({"model_type": "resnet"}, 64, 224, IMAGES, optim="sgd"),
    "distilgpt2-loop": job(DISTILGPT2, 10, 128, {"loop": "AdamW", "steps": 4}),
    "distilgpt2-logits": job(DISTILGPT2, 4, 128, {"evaluate": 128}),
    "qwen-generate": job(QWEN, 32, 64, HALF, {"generate": {"tokens": 200}}),
    "roberta-bf16": job({"model_type": "roberta", "max_position_embeddings": 514}, 32, 256, CLASSES, bf16=True),
    "deberta": job({"model_type": "deberta-v2", "num_hidden_layers": 6}, 8, 384, CLASSES, PADDED, fp16=True),
    "modernbert-mlm": job({"model_type": "modernbert"}, 8, 512, {"task": "MaskedLM"}, PADDED, bf16=True),
    "bart-varied": job(BART, 8, 900, SEQ2SEQ, VARIED, {"target": 300}, bf16=True),
    "t5-generation": job(
        T5, 2, 256, SEQ2SEQ, {"evaluate": 96}, predict_with_generate=True, per_device_eval_batch_size=48,
        generation_max_length=100, generation_num_beams=4,
    ),
    "gemma-padded": job(GEMMA, 4, 1024, HALF, PADDED, bf16=True, gradient_accumulation_steps=4),
    "gemma-expandable": job(GEMMA, 2, 1536, HALF, VARIED, EXPANDABLE),
    "llama-1b-sft-lora": job(LLAMA_1B, 4, 2048, HALF, LORA, {"trl": "SFT"}, gradient_accumulation_steps=2),
    "mixtral": job(MIXTRAL, 8, 512, HALF),
    "gpt-neo-loop": job(NEO, 16, 128, {"loop": "SGD", "autocast": True}),
    "gpt2-keeps-logits": job(GPT2, 2, 128, {"loop": "AdamW", "keeps_logits": True, "steps": 60}),
    "gpt2-reduced-logits": job(GPT2, 2, 256, {"evaluate": 96, "reduces_logits": True}, per_device_eval_batch_size=32),
    "whisper": job({"model_type": "whisper"}, 16, 3000, {"task": "SpeechSeq2Seq"}, fp16=True),
    "qwen-checkpointing": job(QWEN, 4, 1024, PADDED, AMPERE, bf16=True, gradient_checkpointing=True),
    "qwen-qlora-nested": job(
        QWEN, 4, 512, HALF, LORA, PADDED, {"quantization": NF4 | {"bnb_4bit_use_double_quant": True}}, bf16=True
    ),
    "llama-1b-beams": job(LLAMA_1B, 8, 256, HALF, {"generate": {"tokens": 128, "num_beams": 4}}),
    "llama-8b-lora": job(
        LLAMA_8B, 1, 1024, HALF, LORA, bf16=True, gradient_checkpointing=True, gradient_accumulation_steps=4
    ),
}  # fmt: skip

SMALL_LLAMA = llama(512, 4, 8, 2, 1536, vocabulary=32000)
SMALL_BERT = BERT | {"num_hidden_layers": 4}
SMALL_BART = BART | {"d_model": 256, "encoder_layers": 3, "decoder_layers": 3}
TWO_STEPS, EAGER = {"steps": 2}, {"loading": {"attn_implementation": "eager"}}


def cpu_job(config, batch, length, *extras, **arguments):
    return job(config, batch, length, TWO_STEPS, *extras, use_cpu=True, **arguments)


# Small enough to run for real on two cores.
ON_A_CPU = {
    "distilgpt2": cpu_job(DISTILGPT2, 2, 128, gradient_accumulation_steps=2),
    "distilgpt2-bf16-tied": cpu_job(DISTILGPT2, 1, 64, bf16=True, gradient_accumulation_steps=2),
    "distilgpt2-checkpointing": cpu_job(DISTILGPT2, 2, 256, gradient_checkpointing=True),
    "distilgpt2-lora": cpu_job(DISTILGPT2, 2, 256, LORA),
    "distilgpt2-loop": cpu_job(DISTILGPT2, 2, 128, {"loop": "AdamW", "steps": 3}),
    "distilgpt2-logits": cpu_job(DISTILGPT2, 1, 64, {"evaluate": 64}, optim="sgd"),
    "bert-padded": cpu_job(SMALL_BERT, 4, 256, CLASSES, PADDED, optim="adamw_torch"),
    "bert-bf16": cpu_job(SMALL_BERT, 4, 128, CLASSES, bf16=True),
    "t5-adafactor": cpu_job(T5, 4, 128, SEQ2SEQ, PADDED, optim="adafactor"),
    "t5-bf16-tied": cpu_job(T5, 1, 64, SEQ2SEQ, bf16=True, gradient_accumulation_steps=2),
    "bart": cpu_job(SMALL_BART, 4, 128, SEQ2SEQ),
    "llama-half": cpu_job(SMALL_LLAMA, 2, 256, HALF, gradient_accumulation_steps=3),
    "llama-eager-sgd": cpu_job(SMALL_LLAMA, 2, 512, EAGER, PADDED, optim="sgd"),
    "llama-varied": cpu_job(SMALL_LLAMA, 2, 768, VARIED, {"steps": 8}),
    "vit": cpu_job({"model_type": "vit", "num_hidden_layers": 4}, 4, 224, IMAGES),
}

# The logits decide the first one's peak, and the blocks the second's.
COMPILED = {
    name: cpu_job(llama(128, 2, 2, 2, inner, vocabulary=vocabulary), 4, 512, optim="sgd", torch_compile=True)
    for name, inner, vocabulary in (("wide-vocabulary", 256, 8000), ("wide-blocks", 1536, 1000))
}
