"""Downloads and exports the libraries' models, and makes their inputs.

python prepare.py FOLDER
"""

import shutil
import sys
import wave
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

SENTENCE = "The quick brown fox jumps over the lazy dog, and then it runs into the forest."


def export(repository: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task=f"{task}-with-past", do_validation=False)


def minilm(folder: Path) -> None:
    tokenizer = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
    for file in ["onnx/model.onnx", "config.json", *tokenizer]:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), folder / Path(file).name)


def voice(folder: Path) -> None:
    """A voice, and a sentence in it at the 16 kHz that Whisper hears."""
    from piper import PiperVoice, SynthesisConfig

    for suffix in (".onnx", ".onnx.json"):
        file = f"en/en_US/ljspeech/medium/en_US-ljspeech-medium{suffix}"
        shutil.copyfile(hf_hub_download("rhasspy/piper-voices", file), folder / f"voice{suffix}")
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    (chunk,) = PiperVoice.load(folder / "voice.onnx").synthesize(SENTENCE, config)
    samples = chunk.audio_int16_array
    times = np.arange(0, len(samples), chunk.sample_rate / 16000)
    with wave.open(str(folder / "speech.wav"), "wb") as speech:
        speech.setparams((1, 2, 16000, 0, "NONE", ""))
        speech.writeframes(
            np.interp(times, np.arange(len(samples)), samples).astype("<i2").tobytes()
        )


def page(folder: Path) -> None:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (640, 240), "white")
    lines = "Invoice 2041\nThree boxes of green tea\nTotal: 57.90 EUR"
    ImageDraw.Draw(image).text((30, 25), lines, "black", font_size=40, spacing=28)
    image.save(folder / "page.png")


PARTS: dict[str, Callable[[Path], None]] = {
    "distilgpt2": partial(export, "distilbert/distilgpt2", "text-generation"),
    "t5": partial(export, "google-t5/t5-small", "text2text-generation"),
    "whisper": partial(export, "openai/whisper-tiny", "automatic-speech-recognition"),
    "minilm": minilm,
    "voice": voice,
    "page": page,
}

if __name__ == "__main__":
    for name, make in PARTS.items():
        if not (done := Path(sys.argv[1], name, "done")).exists():
            done.parent.mkdir(parents=True, exist_ok=True)
            make(done.parent)
            done.touch()
