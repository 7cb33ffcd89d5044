"""What the comparisons share: finding Millstream's programs, and talking to `generate_bench`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

sys.path.append(str(Path(__file__).resolve().parents[2] / "compare"))
from programs import build as build
from programs import require as require

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Logits = npt.NDArray[np.float32]


class Bench:
    """A running `generate_bench`, with some more variables in its environment."""

    def __init__(self, program: str, model: str | Path, bits: int = 16, **variables: str) -> None:
        self.device = ""
        self.process = subprocess.Popen(
            [program, str(model), "--bits", str(bits)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables},
            text=True,
        )

    def ask(self, command: str, **fields: object) -> Any:  # noqa: ANN401
        assert self.process.stdin and self.process.stdout
        print(json.dumps({command: fields}), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        require(bool(line), "generate_bench ended")
        answer = json.loads(line)
        self.device = answer["device"]
        return answer["result"]

    def generate(
        self, prompt: list[int], steps: int, temperature: float = 0
    ) -> tuple[list[int], Logits]:
        """The next tokens, and the logits that each came from."""
        with tempfile.NamedTemporaryFile() as file:
            tokens = self.ask(
                "generate", prompt=prompt, steps=steps, temperature=temperature, logits=file.name
            )
            return tokens, np.fromfile(file.name, np.float32).reshape(steps, -1)

    def decode(self, batch: int, context: int, steps: int) -> float:
        """The seconds for a step."""
        return float(self.ask("decode", batch=batch, context=context, steps=steps))

    def prefill(self, tokens: int, steps: int) -> float:
        """The seconds for a prompt."""
        return float(self.ask("prefill", tokens=tokens, steps=steps))
