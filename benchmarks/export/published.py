"""Models that their authors publish as ONNX files."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from benchmarks.corpus import Feed
from benchmarks.export.inputs import PHONEMES, noise, text_feeds


def download(repo: str, filename: str) -> Path:
    return Path(hf_hub_download(repo, filename))


def copy_minilm(path: Path, filename: str) -> list[Feed]:
    repo = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(download(repo, filename), path)
    return text_feeds(repo, token_types=True)


def piper(path: Path) -> list[Feed]:
    """A VITS voice. Both noise scales are 0, so the output is deterministic."""
    repo = "rhasspy/piper-voices"
    filename = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(download(repo, filename), path)
    config = json.loads(download(repo, f"{filename}.json").read_text("utf-8"))
    table = config["phoneme_id_map"]
    feeds: list[Feed] = []
    for batch, count in ((1, 10), (2, 18), (4, 25)):
        ids = np.zeros((batch, 2 * count + 3), dtype=np.int64)
        lengths = np.zeros(batch, dtype=np.int64)
        for row in range(batch):
            phonemes = PHONEMES[3 * row :][: count - row]
            symbols = "_".join(f"^{phonemes}$")
            lengths[row] = len(symbols)
            ids[row, : len(symbols)] = [table[symbol][0] for symbol in symbols]
        scales = np.array([0, 1, 0], dtype=np.float32)
        feeds.append({"input": ids, "input_lengths": lengths, "scales": scales})
    return feeds


def kokoro(path: Path) -> list[Feed]:
    """StyleTTS 2 with batch fixed at 1. The style vector is synthetic.

    One unit in the last place of the style moves the waveform by 30% or more, so
    only its shape can be compared. Three stable inner tensors become outputs.
    """
    repo = "onnx-community/Kokoro-82M-v1.0-ONNX"
    model = onnx.load(download(repo, "onnx/model.onnx"))
    for name, channels in (
        ("/encoder/F0_proj/Conv_output_0", 1),
        ("/encoder/N_proj/Conv_output_0", 1),
        ("/decoder/decoder/generator/LeakyRelu_output_0", 512),
    ):
        shape = [1, channels, None]
        probe = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        model.graph.output.append(probe)
    onnx.save(model, path)
    path.with_name("shape_only.txt").write_text("waveform\n")
    tokenizer = json.loads(download(repo, "tokenizer.json").read_text("utf-8"))
    ids = [tokenizer["model"]["vocab"][symbol] for symbol in PHONEMES]
    return [
        {
            "input_ids": np.array([[0, *ids[:count], 0]], dtype=np.int64),
            # Most random styles give a waveform far louder than speech.
            "style": noise(1, 256, scale=0.1, seed=5),
            "speed": np.ones(1, dtype=np.float32),
        }
        for count in (11, 19, 27)
    ]


def minilm(path: Path) -> list[Feed]:
    return copy_minilm(path, "onnx/model.onnx")


def minilm_int8(path: Path) -> list[Feed]:
    return copy_minilm(path, "onnx/model_quantized.onnx")
