"""Sentence encoders' checkpoints with random weights, so that tests need no download."""

import io
import json

import numpy as np
import sentencepiece
from safetensors.numpy import save_file

WIDTH, HEADS, DEPTH = 16, 2, 2
CORPUS = [
    "The rear bumper is cracked and the door has a dent",
    "Die hintere Stoßstange ist gerissen, die Tür hat eine Beule",
    "后保险杠破裂，车门有凹痕",  # noqa: RUF001
    "Cản sau bị nứt và cửa bị móp",
    "뒷 범퍼에 금이 갔습니다",
    "water came in through the roof 0123456789 quickly; jazz fix",
]


def write_checkpoint(folder):
    """Writes the files of a BERT as Hugging Face names them, and returns its weights."""
    _write_tokeniser(folder / "sentencepiece.bpe.model")
    config = {"model_type": "bert", "num_hidden_layers": DEPTH, "num_attention_heads": HEADS}
    (folder / "config.json").write_text(json.dumps(config))

    shapes = {
        "embeddings.word_embeddings.weight": (152, WIDTH),
        "embeddings.position_embeddings.weight": (512, WIDTH),
        "embeddings.token_type_embeddings.weight": (2, WIDTH),
    }
    norms = ["embeddings.LayerNorm"]
    for layer in range(DEPTH):
        prefix = f"encoder.layer.{layer}"
        norms += [f"{prefix}.attention.output.LayerNorm", f"{prefix}.output.LayerNorm"]
        products = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
        products["attention.output.dense"] = WIDTH, WIDTH
        products["intermediate.dense"] = 2 * WIDTH, WIDTH
        products["output.dense"] = WIDTH, 2 * WIDTH
        for name, shape in products.items():
            shapes |= {f"{prefix}.{name}.weight": shape, f"{prefix}.{name}.bias": shape[:1]}
    return _write_weights(folder, shapes, norms)


def write_siglip_checkpoint(folder):
    """Writes the files of SigLIP's tower for texts, and returns its weights."""
    _write_tokeniser(folder / "tokenizer.model", add_dummy_prefix=False)
    sizes = {"num_hidden_layers": DEPTH, "num_attention_heads": HEADS}
    (folder / "config.json").write_text(json.dumps({"model_type": "siglip", "text_config": sizes}))

    shapes = {
        "text_model.embeddings.token_embedding.weight": (152, WIDTH),
        "text_model.embeddings.position_embedding.weight": (64, WIDTH),
    }
    norms = ["text_model.final_layer_norm"]
    products = {"text_model.head": (WIDTH, WIDTH)}
    for layer in range(DEPTH):
        prefix = f"text_model.encoder.layers.{layer}"
        norms += [f"{prefix}.layer_norm1", f"{prefix}.layer_norm2"]
        for part in ("q", "k", "v", "out"):
            products[f"{prefix}.self_attn.{part}_proj"] = WIDTH, WIDTH
        products[f"{prefix}.mlp.fc1"] = 2 * WIDTH, WIDTH
        products[f"{prefix}.mlp.fc2"] = WIDTH, 2 * WIDTH
    for name, shape in products.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return _write_weights(folder, shapes, norms)


def _write_tokeniser(path, **settings):
    path.parent.mkdir(exist_ok=True)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS * 3),
        model_writer=model,
        vocab_size=150,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        **settings,
    )
    path.write_bytes(model.getvalue())


def _write_weights(folder, shapes, norms):
    for norm in norms:
        shapes |= {f"{norm}.weight": (WIDTH,), f"{norm}.bias": (WIDTH,)}
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()
    }
    for norm in norms:
        weights[f"{norm}.weight"] += 1
    save_file(weights, folder / "model.safetensors")
    return weights
