"""Writes the .json files here with the publishers' implementation. Needs torch and transformers."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers

CASES = [
    ("dinov2_small", "facebook/dinov2-small", 56),
    ("dinov2_base", "facebook/dinov2-base", 168),
    ("siglip2_base", "google/siglip2-base-patch16-224", 224),
]

found = []
for name, repository, side in CASES:
    pixels = np.random.default_rng(0).integers(256, size=(1, side, side, 3)) / 255
    if "siglip" in name:
        model, scaled = transformers.SiglipVisionModel.from_pretrained(repository), 2 * pixels - 1
    else:
        model = transformers.AutoModel.from_pretrained(repository)
        scaled = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        output = model(torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2))
    patches = output.last_hidden_state[0, "dinov2" in name :]
    embedding = torch.cat([output.pooler_output[0], patches.mean(dim=0)])
    found.append([name, side, [round(value, 4) for value in embedding[::32].tolist()]])
Path(__file__).with_name("transformers.json").write_text(json.dumps(found) + "\n")

TEXTS = ["a photo of a cracked wall.", "Eine Beule in der Tür", "壊れた窓", "x " * 80]
tokens = transformers.AutoTokenizer.from_pretrained(CASES[-1][1])(
    [text.lower() for text in TEXTS], padding="max_length", max_length=64, truncation=True
)
with torch.inference_mode():
    tower = transformers.SiglipTextModel.from_pretrained(CASES[-1][1])
    vectors = tower(torch.tensor(tokens["input_ids"])).pooler_output[:, ::32].tolist()
texts = {text: [round(value, 4) for value in row] for text, row in zip(TEXTS, vectors, strict=True)}
Path(__file__).with_name("texts.json").write_text(json.dumps(texts) + "\n")
