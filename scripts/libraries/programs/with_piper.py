"""Speaks two sentences. The scales of noise are 0, so that engines can agree."""

import sys

import numpy as np
from piper import PiperVoice, SynthesisConfig

voice = PiperVoice.load("voice/voice.onnx")
config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
chunks = voice.synthesize("Good morning. The train leaves at nine.", config)
np.savez(sys.argv[1], samples=np.concatenate([chunk.audio_float_array for chunk in chunks]))
