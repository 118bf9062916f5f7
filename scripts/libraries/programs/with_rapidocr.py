"""Finds and reads the lines of a page."""

import sys

import numpy as np
from rapidocr import RapidOCR

found = RapidOCR()("page/page.png")
np.savez(sys.argv[1], text=found.txts, scores=found.scores, boxes=found.boxes)
