"""What advice adds to the report of a Llama of 100 blocks, beside the same report in a format that has none."""

import statistics
import subprocess
import tempfile
import time
from typing import Any

import layermem
import torch
import transformers
from measuring import parse_arguments

MICRO_BATCHES = 2


def record(output: str) -> int:
    """Returns the peak."""
    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 96, "num_attention_heads": 2, "vocab_size": 4000}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=100, use_cache=False, **sizes))
    optimizer, tokens = torch.optim.AdamW(model.parameters(), foreach=True), torch.randint(4000, (4, 128))
    with layermem.profile(model, optimizer, output=output) as profile:
        for _ in range(2):
            optimizer.zero_grad()
            for _ in range(MICRO_BATCHES):
                model(tokens, labels=tokens).loss.backward()
            optimizer.step()
    return int(profile.report().to_dict()["across_ranks"]["host"]["peak"]["max_bytes"])


def main() -> None:
    binaries, rounds = parse_arguments(__doc__, 5)
    with tempfile.TemporaryDirectory() as run:
        commands = {
            "report --format csv": [],
            "report": [],
            "advise": [],
            "advise --peak-only --fit": [str(record(run) // 2)],
        }
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, more in commands.items():
                start = time.perf_counter()
                subprocess.run([binaries / "layermem", *name.split(), *more, run], check=True, capture_output=True)
                seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    print("\n| Command | Seconds | Ratio |\n|---|--:|--:|")
    for name, median in medians.items():
        print(f"| `{name}` | {median:.2f} | {median / min(medians.values()):.0f} |")


if __name__ == "__main__":
    main()
