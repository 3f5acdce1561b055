"""Small made-up data sets, in the forms that the examples read."""

import json
import random
import wave

NAMES = ["Ada", "Boris", "Chen", "Dalia", "Emeka", "Freya"]
PLACES = ["Lisbon", "Nairobi", "Osaka", "Quito", "Reykjavik"]
THINGS = ["an old bridge", "the winter market", "a small library", "the harbour", "a crowded railway station"]
VERDICTS = ["and found it dull", "and loved every minute", "and could not decide"]
SPLITS = {"train": 240, "validation": 40, "test": 40}


def _rows(split, count):
    chance = random.Random(split)
    for number in range(count):
        name, place, thing = chance.choice(NAMES), chance.choice(PLACES), chance.choice(THINGS)
        label = chance.randrange(len(VERDICTS))
        year = 1600 + 3 * number + list(SPLITS).index(split)  # So that no two splits share a row.
        sentence = f"{name} visited {thing} in {place} in {year} {VERDICTS[label]} ."
        story = " ".join([sentence, *(f"Later {name} walked to {each} ." for each in THINGS[: chance.randrange(1, 5)])])
        words = sentence.split()
        yield {
            "text": {"text": story},
            "classes": {"sentence": sentence, "label": label},
            "tags": {
                "tokens": words,
                "ner_tags": ["B-PER" if word == name else "B-LOC" if word == place else "O" for word in words],
            },
            "answers": {
                "id": f"{split}{number}",
                "context": story,
                "question": f"Where did {name} go?",
                "answers": {"text": [place], "answer_start": [story.index(place)]},
            },
            "pairs": {"translation": {"en": story, "de": " ".join(reversed(story.split()))}},
            "summaries": {"text": story, "summary": sentence},
            "prompts": {"prompt": f"What did {name} do?", "completion": f" {sentence}"},
            "preferences": {"prompt": f"What did {name} do?", "chosen": f" {sentence}", "rejected": f" Who is {name}?"},
        }


def write_text(folder):
    for split, count in SPLITS.items():
        rows = list(_rows(split, count))
        for kind in rows[0]:
            (folder / kind).mkdir(exist_ok=True)
            lines = [json.dumps(row[kind]) for row in rows]
            # `run_qa` reads one document, and the others a row on each line.
            text = f'{{"data": [{", ".join(lines)}]}}' if kind == "answers" else "\n".join(lines)
            (folder / kind / f"{split}.json").write_text(text)


def write_images(folder):
    from PIL import Image

    for colour in ("red", "green", "blue"):
        (folder / "images" / colour).mkdir(parents=True)
        for number in range(30):
            Image.new("RGB", (240 + number, 260), colour).save(folder / "images" / colour / f"{number}.png")


def write_speech(folder):
    for split, count in (("train", 32), ("test", 8)):
        (place := folder / "speech" / split).mkdir(parents=True)
        lines = []
        for number, row in enumerate(_rows(split, count)):
            with wave.open(str(place / f"{number}.wav"), "wb") as sound:
                sound.setparams((1, 2, 16000, 0, "NONE", ""))
                sound.writeframes(random.Random(f"{split}{number}").randbytes(32000 + 640 * number))
            lines.append(json.dumps({"file_name": f"{number}.wav", "text": row["classes"]["sentence"]}))
        (place / "metadata.jsonl").write_text("\n".join(lines))
