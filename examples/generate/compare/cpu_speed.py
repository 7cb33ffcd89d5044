"""Times the real model on the CPU beside llama.cpp, in turns, on the same cores.

It needs `llama-bench` on the path, and the Python packages `gguf`, `safetensors` and `torch`.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from bench_process import MODEL, Bench, build

ROUNDS, CACHED, STEPS, PROMPT = 5, 64, 32, 256
FORMATS = {
    16: gguf.GGMLQuantizationType.BF16,
    8: gguf.GGMLQuantizationType.Q8_0,
    4: gguf.GGMLQuantizationType.Q4_0,
}


def write_gguf(folder: Path, bits: int, path: Path) -> None:
    """Saves the model to be timed. It has no tokenizer, nor llama.cpp's order of RoPE's pairs."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        kind = FORMATS[bits] if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def peer_rate(path: Path, threads: int, prompt: int, steps: int, cached: int) -> float:
    options = {"-m": path, "-t": threads, "-p": prompt, "-n": steps, "-d": cached, "-r": 1}
    words = [str(word) for option in options.items() for word in option]
    output = subprocess.run(["llama-bench", *words, "-o", "json"], check=True, capture_output=True)
    return float(json.loads(output.stdout)[0]["avg_ts"])


def report(work: str, rounds: list[tuple[float, float]]) -> None:
    own, other = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    ratios = sorted(own / other for own, other in rounds)
    print(
        f"| {work} | {own:.1f} | {other:.1f} | {statistics.median(ratios):.2f}"
        f" ({ratios[0]:.2f} to {ratios[-1]:.2f}) |"
    )


def compare(ours: Bench, path: Path, threads: int, bits: int) -> None:
    decoding, prefill = [], []
    for _ in range(ROUNDS):
        # The peer's cache grows as it goes, so ours has what that one has on average.
        own = 1 / ours.decode(1, CACHED + STEPS // 2, STEPS)
        decoding.append((own, peer_rate(path, threads, 0, STEPS, CACHED)))
        prefill.append((PROMPT / ours.prefill(PROMPT, 1), peer_rate(path, threads, PROMPT, 0, 0)))
    report(f"Decoding, {bits} bits", decoding)
    report(f"A {PROMPT}-token prefill, {bits} bits", prefill)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="a generate_bench that is already built")
    parser.add_argument("--model", type=Path, help="a folder, in place of the default model")
    arguments = parser.parse_args()
    program, threads = arguments.program or build("generate_bench"), len(os.sched_getaffinity(0))
    folder = arguments.model
    if not folder:
        hf_hub_download(MODEL, "config.json")
        folder = Path(hf_hub_download(MODEL, "model.safetensors")).parent
    print("| Work | Millstream, tokens/s | llama.cpp, tokens/s | Ratio |\n|---|---|---|---|")
    for bits in FORMATS:
        with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
            ours = Bench(program, folder, bits, MILLSTREAM_DEVICE="cpu")
            write_gguf(folder, bits, Path(file.name))
            compare(ours, Path(file.name), threads, bits)
    print(f"\nOn {threads} threads of {ours.device}.")


if __name__ == "__main__":
    main()
