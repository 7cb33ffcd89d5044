"""What every example's comparisons share: building its programs, and failing."""

import os
import subprocess
from pathlib import Path


def build(example: str) -> str:
    """Builds an example, or the `_bench` beside it, for release, and returns its path."""
    root = Path(__file__).resolve().parents[2]
    package = f"millstream-{example.removesuffix('_bench')}"
    command = ["cargo", "build", "--release", "-p", package, "--example", example]
    subprocess.run(command, cwd=root, check=True)
    return str(root / os.environ.get("CARGO_TARGET_DIR", "target") / "release/examples" / example)


def require(holds: bool, otherwise: str) -> None:
    """Ends the program with a message unless `holds`."""
    if not holds:
        raise SystemExit(f"FAILED: {otherwise}")
