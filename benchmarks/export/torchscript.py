"""Models from the TorchScript exporter."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageClassification,
    WhisperFeatureExtractor,
    WhisperModel,
)

from benchmarks.corpus import Feed
from benchmarks.export.exporters import BATCH, BATCH_SEQUENCE, adapt, export_torchscript
from benchmarks.export.inputs import BATCHES, TEXT_SIZES, audio, images, text_feeds


def resnet50_ts(path: Path) -> list[Feed]:
    """Constant folding is off, so that BatchNormalization stays in the graph."""
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    outputs = {"logits": BATCH}
    sizes = ((1, 224, 256), (2, 160, 192), (5, 97, 131))
    feeds = [{"pixel_values": images(*size)} for size in sizes]
    module = adapt(model, list(inputs), list(outputs))
    return export_torchscript(path, module, feeds, inputs, outputs, fold=False)


def distilgpt2_ts(path: Path) -> list[Feed]:
    repo = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(repo)
    inputs = {"input_ids": BATCH_SEQUENCE, "attention_mask": BATCH_SEQUENCE}
    outputs = {"logits": BATCH_SEQUENCE}
    module = adapt(model, list(inputs), list(outputs), use_cache=False)
    return export_torchscript(path, module, text_feeds(repo), inputs, outputs)


def vit_ts(path: Path) -> list[Feed]:
    """The position embeddings fix the image size, so only batch is dynamic."""
    repo = "google/vit-base-patch16-224"
    model = AutoModelForImageClassification.from_pretrained(repo)
    inputs, outputs = {"pixel_values": BATCH}, {"logits": BATCH}
    feeds = [{"pixel_values": images(batch, 224, 224)} for batch in BATCHES]
    module = adapt(model, list(inputs), list(outputs))
    return export_torchscript(path, module, feeds, inputs, outputs)


def whisper_enc_ts(path: Path) -> list[Feed]:
    """Whisper always reads 30 s of log-mel frames, so only batch is dynamic."""
    repo = "openai/whisper-tiny"
    model = WhisperModel.from_pretrained(repo).encoder
    extractor = WhisperFeatureExtractor.from_pretrained(repo)
    inputs, outputs = {"input_features": BATCH}, {"last_hidden_state": BATCH}
    feeds = []
    for batch in BATCHES:
        clips = list(audio(batch, 80_000))
        features = extractor(clips, sampling_rate=16_000, return_tensors="np")
        feeds.append({"input_features": features["input_features"]})
    module = adapt(model, list(inputs), list(outputs))
    return export_torchscript(path, module, feeds, inputs, outputs)


def loop_ts(path: Path) -> list[Feed]:
    """A scripted greedy GRU decoder with attention, random weights and early stop.

    The trip count of its Loop and the branch of the If inside depend on the data.
    """
    vocabulary, width = 50, 32

    class GreedyDecoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = torch.nn.Embedding(vocabulary, width)
            self.encoder = torch.nn.GRU(width, width, batch_first=True)
            self.cell = torch.nn.GRU(2 * width, width)
            self.project = torch.nn.Linear(width, vocabulary)

        def forward(self, source: Tensor, max_steps: Tensor) -> tuple[Tensor, Tensor]:
            memory, state = self.encoder(self.embed(source))
            batch = source.size(0)
            token = torch.ones([batch], dtype=torch.long)
            tokens = token.unsqueeze(1)
            done = torch.zeros([batch], dtype=torch.bool)
            score = torch.zeros([batch])
            step = 0
            while step < int(max_steps) and not bool(done.all()):
                weights = torch.softmax(memory @ state.permute(1, 2, 0), dim=1)
                context = (weights * memory).sum(dim=1)
                features = torch.cat([self.embed(token), context], dim=1)
                output, state = self.cell(features.unsqueeze(0), state)
                best, token = torch.log_softmax(self.project(output[0]), 1).max(1)
                if bool(done.any()):
                    token = token.masked_fill(done, 0)
                    score = score + best.masked_fill(done, 0.0)
                else:
                    score = score + best
                tokens = torch.cat([tokens, token.unsqueeze(1)], dim=1)
                done = done | (token < 8)  # The first ids end a sentence.
                step += 1
            return tokens, score

    torch.manual_seed(0)
    module = torch.jit.script(GreedyDecoder().eval())
    rng = np.random.default_rng(0)
    feeds = [
        {
            "source": rng.integers(8, vocabulary, size, dtype=np.int64),
            "max_steps": np.array(steps, dtype=np.int64),
        }
        for size, steps in zip(TEXT_SIZES, (12, 16, 24), strict=True)
    ]
    inputs = {"source": BATCH_SEQUENCE, "max_steps": {}}
    outputs = {"tokens": {0: "batch", 1: "steps"}, "score": BATCH}
    return export_torchscript(path, module, feeds, inputs, outputs)
