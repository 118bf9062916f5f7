"""The file that `enable_profiling` asks for."""

import json
import time
from datetime import datetime
from pathlib import Path

from . import _native


class Profile:
    """The times of a session's runs, until `end` writes them."""

    def __init__(self, prefix: str) -> None:
        self.recording = _native.Profile()
        self.start_ns = time.time_ns()
        self.path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"

    def end(self) -> str:
        """Writes a list of trace events, with the fields that readers of such profiles look for."""
        path, events = Path(self.path), []
        if inspector := self.recording.end():
            inspector.save_trace(path)
            events = json.loads(path.read_bytes())["traceEvents"]
        for event in events:
            operators = event["args"]["ops"]
            event["cat"] = "Node" if operators else "Session"
            if operators:
                event["name"] += "_kernel_time"
                event["args"] |= {
                    "op_name": "+".join(operators),
                    "provider": "CPUExecutionProvider",
                }
        path.write_text(json.dumps(events))
        return self.path
