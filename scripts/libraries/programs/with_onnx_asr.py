"""Transcribes a sentence with Whisper."""

import sys

import numpy as np
import onnx_asr

model = onnx_asr.load_model("whisper", "whisper")
np.savez(sys.argv[1], text=model.recognize("voice/speech.wav"))
