"""Small made-up data, in the layouts that the scripts read. No row stands in two splits, or twice in one."""

import json
import random
import struct
import wave
from itertools import product

import numpy as np

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "FacebookAI/roberta-base"

NAMES = ["Ada", "Boris", "Chen", "Dalia", "Emeka", "Freya", "Goran", "Hana", "Ivo", "Jun", "Kofi", "Lena"]
DEEDS = ["painted", "measured", "visited", "repaired", "photographed", "described", "cleaned", "sketched"]
LOOKS = ["old", "narrow", "crowded", "quiet", "wooden", "famous", "empty", "distant"]
THINGS = ["bridge", "market", "library", "harbour", "station", "garden", "tower", "theatre", "school", "mill"]
PLACES = ["Lisbon", "Nairobi", "Osaka", "Quito", "Oslo", "Perth", "Cairo", "Lima"]
TIMES = ["on Monday", "last winter", "before dawn", "after lunch", "in May", "at night"]
COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 200, 40),
    "blue": (40, 40, 200),
    "yellow": (200, 200, 40),
    "purple": (160, 40, 200),
    "grey": (120, 120, 120),
}
SHELL_SCRIPT = """\
#!/bin/bash
set -euo pipefail

export OUTPUT_DIR=out
SIZE=32

cd examples/unconditional_image_generation
accelerate launch --num_processes 1 train_unconditional.py \\
  --train_data_dir ../../pictures --resolution "$SIZE" --output_dir "${OUTPUT_DIR}/ddpm-${SIZE}" \\
  --train_batch_size 8 --eval_batch_size 2 --ddpm_num_inference_steps 10 \\
  --num_epochs 20 --lr_warmup_steps 40 --checkpointing_steps 200 --mixed_precision fp16
"""


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _events(**counts):
    """Each split's name, with its own share of all that can be said in these words."""
    events = list(product(NAMES, DEEDS, LOOKS, THINGS, PLACES, TIMES))
    chosen = iter(random.Random(0).sample(events, sum(counts.values())))
    return [(split, [next(chosen) for _ in range(count)]) for split, count in counts.items()]


def _told(name, deed, look, thing, place, time):
    return f"{name} {deed} the {look} {thing} in {place} {time}."


def _retold(name, deed, look, thing, place, time):
    return f"The {look} {thing} of {place} was {deed} by {name} {time}, as the people who live there remember."


def _denied(name, deed, look, thing, place, time):
    return f"Nobody {deed} any {look} {thing} {time}, and {name} has never been anywhere near {place} at all."


def _question(event):
    return f"Say this in other words: {_told(*event)}"


def _answers(event):
    """A good and a bad one, of one to five sentences."""
    chance = random.Random(" ".join(event))
    more = [f"Later {event[0]} {chance.choice(DEEDS)} a {each} as well." for each in chance.sample(THINGS, 4)]
    return [" ".join([say(*event), *more[: chance.randrange(5)]]) for say in (_retold, _denied)]


def _rows(folder, row, pattern="{split}.jsonl", **counts):
    for split, events in _events(**counts):
        _write(folder / pattern.format(split=split), "".join(f"{json.dumps(row(each))}\n" for each in events))


def _config_and_tokenizer(name, folder):
    from huggingface_hub import hf_hub_download

    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        with open(hf_hub_download(name, file), "rb") as source:
            _write(folder / file, source.read())


def dialogues(folder):
    def row(event):
        chosen, rejected = _answers(event)
        return {"conversations": [{"from": "human", "value": _question(event)}], "chosen": chosen, "rejected": rejected}

    _rows(folder / "dialogues", row, "{split}/rows.jsonl", train=400, test=24)


def feedback(folder):
    def row(event):
        is_good = NAMES.index(event[0]) % 2 == 0
        return {
            "prompt": [{"role": "user", "content": _question(event)}],
            "completion": [{"role": "assistant", "content": _answers(event)[not is_good]}],
            "label": is_good,
        }

    _rows(folder / "feedback", row, train=240, test=24)


def preferences(folder):
    def row(event):
        chosen, rejected = _answers(event)
        return {"prompt": _question(event), "chosen": f" {chosen}", "rejected": f" {rejected}"}

    _rows(folder / "preferences", row, train=240, test=40)


def prompts_and_model(folder):
    _rows(folder / "prompts", lambda event: {"prompt": f"{_retold(*event)}\nIn short:"}, train=256)
    _config_and_tokenizer(CHAT_MODEL, folder / "small-model")


def _similarities(folder):
    def row(event):
        chance = random.Random(" ".join(event))
        score = chance.randrange(6) / 5
        return {"sentence1": _told(*event), "sentence2": (_retold if score > 0.5 else _denied)(*event), "score": score}

    _rows(folder / "similarities", row, train=2560, validation=64, test=64)


def similarities_and_encoder(folder):
    _similarities(folder)
    _config_and_tokenizer(ENCODER, folder / "small-model")
    config = folder / "small-model/config.json"
    _write(config, json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 6}))


def triplets_and_similarities(folder):
    def row(event):
        return {"anchor": _told(*event), "positive": _retold(*event), "negative": _denied(*event)}

    _similarities(folder)
    _rows(folder / "triplets", row, train=10_000, dev=1_000)  # The script selects just so many.
    # Without a card, datasets would call the second split "validation".
    files = [{"split": split, "path": f"{split}.jsonl"} for split in ("train", "dev")]
    configs = [{"config_name": "triplet", "default": True, "data_files": files}]
    _write(folder / "triplets/README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")


def _words(count):
    syllables = ["".join(each) for each in product("bdfgklmnprstvz", "aeiou")]
    chance = random.Random(0)
    words = {"".join(chance.choices(syllables, k=chance.randint(2, 5))): None for _ in range(2 * count)}
    return list(words)[:count]


def word_list(folder):
    _write(folder / "words.txt", "\n".join(_words(5_000)))


def _common_and_rare(chance, vocabulary, shape):
    weights = 1 / np.arange(10, vocabulary + 10)
    return chance.choice(vocabulary, shape, p=weights / weights.sum())


def corpus(folder):
    """An epoch's scores over these 10,000 words come to 22 GiB, which the plant that keeps them relies on."""
    words, chance = np.array(_words(10_000)), np.random.default_rng(0)
    for split, lines in (("train", 15_000), ("valid", 100), ("test", 100)):
        text = "".join(f"{' '.join(line)}\n" for line in words[_common_and_rare(chance, len(words), (lines, 39))])
        _write(folder / f"corpus/{split}.txt", text)


def token_shards(folder):
    chance = np.random.default_rng(0)
    for number in range(3):
        tokens = _common_and_rare(chance, 32_000, 400_000).astype(np.uint16).tobytes()
        # The second folder is for a plant: its name promises a vocabulary that these ids exceed.
        for name in ("TinyStories_all_data", "tok4096"):
            _write(folder / "data" / name / f"data{number:02}.bin", tokens)


def digits(*roots, rows=(60_000, 10_000)):
    """MNIST's raw files. Each class is a pattern under noise."""

    def write(folder):
        chance = np.random.default_rng(0)
        patterns = chance.integers(2, size=(10, 28, 28), dtype=np.uint8) * 160
        for split, count in zip(("train", "t10k"), rows, strict=True):
            labels = chance.integers(10, size=count, dtype=np.uint8)
            images = patterns[labels] + chance.integers(96, size=(count, 28, 28), dtype=np.uint8)
            for root in roots:
                raw = (folder / root).resolve() / "MNIST/raw"
                _write(raw / f"{split}-images-idx3-ubyte", struct.pack(">4I", 2051, count, 28, 28) + images.tobytes())
                _write(raw / f"{split}-labels-idx1-ubyte", struct.pack(">2I", 2049, count) + labels.tobytes())

    return write


def _picture(path, colour, chance):
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = (np.array(COLOURS[colour]) + chance.integers(-40, 40, size=(8, 8, 3))).astype(np.uint8)
    Image.fromarray(blocks).resize([int(side) for side in chance.integers(72, 112, size=2)]).save(path)


def image_classes(folder):
    chance = np.random.default_rng(0)
    for (split, count), colour in product((("train", 100), ("val", 8)), COLOURS):
        for number in range(count):
            _picture(folder / "images" / split / colour / f"{number}.jpg", colour, chance)


def _pictures(folder, count):
    chance = np.random.default_rng(0)
    colours = {f"{number}.jpg": str(chance.choice(list(COLOURS))) for number in range(count)}
    for name, colour in colours.items():
        _picture(folder / "pictures" / name, colour, chance)
    return colours


def pictures_and_shell_script(folder):
    _pictures(folder, 160)
    _write(folder / "run.sh", SHELL_SCRIPT)


def captions_and_pipeline(folder):
    chance = random.Random(0)
    rows = [
        {"file_name": name, "text": f"a {colour} {chance.choice(THINGS)} {chance.choice(TIMES)}".lower()}
        for name, colour in _pictures(folder, 160).items()
    ]
    _write(folder / "pictures/metadata.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    _small_pipeline().save_pretrained(folder / "pipeline")


def _small_pipeline():
    import torch
    from diffusers import AutoencoderKL, DDPMScheduler, StableDiffusionPipeline, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    vocabulary = {token: number for number, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    start, end = len(letters), len(letters) + 1
    text = CLIPTextConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=start,
        eos_token_id=end,
        pad_token_id=end,
    )
    return StableDiffusionPipeline(
        vae=AutoencoderKL(
            block_out_channels=(32, 64),
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
        ),
        text_encoder=CLIPTextModel(text),
        tokenizer=CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=text.max_position_embeddings),
        unet=UNet2DConditionModel(
            sample_size=16,
            block_out_channels=(32, 64),
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            cross_attention_dim=text.hidden_size,
        ),
        scheduler=DDPMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def mixtures(folder):
    """Two seconds of two noisy tones, apart and together, with a list of each kind's files and lengths."""
    rate, chance = 8_000, np.random.default_rng(0)
    seconds = np.arange(2 * rate) / rate
    for split, count in (("train", 160), ("valid", 8)):
        lists = {"s1": [], "s2": [], "mix": []}
        for number in range(count):
            low, high = (
                8_000 * np.sin(2 * np.pi * chance.uniform(pitch, 2 * pitch) * seconds)
                + chance.normal(0, 300, len(seconds))
                for pitch in (150, 600)
            )
            for kind, samples in zip(lists, (low, high, low + high), strict=True):
                name = f"mixtures/{split}/{kind}/{number}.wav"
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with wave.open(str(folder / name), "wb") as sound:
                    sound.setparams((1, 2, rate, 0, "NONE", ""))
                    sound.writeframes(samples.astype("<i2").tobytes())
                lists[kind].append([name, len(samples)])
        for kind, files in lists.items():
            _write(folder / f"mixtures/{split}/{kind}.json", json.dumps(files))
