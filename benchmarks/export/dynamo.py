"""Models from the dynamo exporter."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, DynamicCache, T5EncoderModel

from benchmarks.corpus import Feed
from benchmarks.export.exporters import BATCH_SEQUENCE, adapt, export_dynamo
from benchmarks.export.inputs import text_feed, text_feeds


def bert_dynamo(path: Path) -> list[Feed]:
    repo = "google-bert/bert-base-uncased"
    feeds = text_feeds(repo, token_types=True)
    inputs = dict.fromkeys(feeds[0], BATCH_SEQUENCE)
    outputs = ["last_hidden_state", "pooler_output"]
    module = adapt(AutoModel.from_pretrained(repo), list(inputs), outputs)
    return export_dynamo(path, module, feeds, inputs, outputs)


def smollm_kv_dynamo(path: Path) -> list[Feed]:
    """A 30-layer Llama with a KV cache; the fed caches come from a real prefix."""
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
    layers = range(model.config.num_hidden_layers)
    slots = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]

    def flatten(cache: DynamicCache) -> list[torch.Tensor]:
        return [t for layer in cache.layers for t in (layer.keys, layer.values)]

    class WithCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *args: torch.Tensor) -> tuple[torch.Tensor, ...]:
            ids, mask, positions, *past = args
            cache = DynamicCache(config=model.config)
            for layer in layers:
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            result = self.model(ids, mask, positions, cache, use_cache=True)
            return result.logits, *flatten(result.past_key_values)

    feeds = []
    for batch, past, new in ((1, 13, 4), (2, 17, 6), (5, 23, 1)):
        ids = text_feed(repo, batch, past + new + batch)["input_ids"][:, : past + new]
        # Batched generation pads on the left.
        mask = (np.arange(past + new) >= np.arange(batch)[:, None]).astype(np.int64)
        positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
        prefix = [torch.from_numpy(x[:, :past]) for x in (ids, mask, positions)]
        with torch.no_grad():
            cache = model(*prefix, use_cache=True).past_key_values
        feed = {
            "input_ids": ids[:, past:].copy(),
            "attention_mask": mask,
            "position_ids": positions[:, past:].copy(),
        }
        for slot, value in zip(slots, flatten(cache), strict=True):
            feed[f"past_key_values.{slot}"] = value.contiguous().numpy()
        feeds.append(feed)

    inputs = {
        "input_ids": BATCH_SEQUENCE,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": BATCH_SEQUENCE,
        **{f"past_key_values.{slot}": {0: "batch", 2: "past"} for slot in slots},
    }
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    export_dynamo(path, WithCache().eval(), feeds, inputs, outputs)
    # Generation starts with an empty cache.
    prompt = text_feed(repo, 1, 11) | {"position_ids": np.arange(11)[None]}
    empty = {name: v[:, :, :0] for name, v in feeds[0].items() if name not in prompt}
    return [*feeds, prompt | empty]


def t5_enc_dynamo(path: Path) -> list[Feed]:
    repo = "google-t5/t5-small"
    inputs = {"input_ids": BATCH_SEQUENCE, "attention_mask": BATCH_SEQUENCE}
    outputs = ["last_hidden_state"]
    module = adapt(T5EncoderModel.from_pretrained(repo), list(inputs), outputs)
    return export_dynamo(path, module, text_feeds(repo), inputs, outputs)
