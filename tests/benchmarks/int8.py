"""What int8 matrix products in the frozen layers would gain in time, and change in answers.

    python -m tests.benchmarks.int8 [--pairs 200]

Each NLI checkpoint answers some of SICK's dev pairs on one thread, as it is and with all but its
top two layers quantised dynamically, with a scale for each row of weights.
"""

import argparse
import time
import warnings

import torch
import transformers
from torch.ao import quantization

from nlitune.data.splits import read_splits
from nlitune.home import Home
from nlitune.models import stack
from nlitune.specs.loading import load_catalog


@torch.no_grad()
def answer(network, batches):
    started = time.process_time()
    answers = torch.cat([network(**batch).logits.argmax(1) for batch in batches])
    return answers, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=200)
    count, catalog = parser.parse_args().pairs, load_catalog()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    pairs = read_splits(catalog.datasets["sick2014"], Home.locate()).parts["dev"].pairs[:count]
    texts = sorted((pair[:2] for pair in pairs), key=lambda both: len("".join(both)))
    for name in ("nliminilm", "nlideberta"):
        checkpoint = catalog.embeddings[name].encoder_for("en")
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
        network = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint)
        batches = [
            tokenizer(texts[at : at + 50], padding=True, return_tensors="pt")
            for at in range(0, len(texts), 50)
        ]
        exact, slow = answer(network, batches)
        for layer in stack.layers(network)[:-2]:
            scheme = {torch.nn.Linear: quantization.per_channel_dynamic_qconfig}
            quantization.quantize_dynamic(layer, scheme, inplace=True)
        rounded, quick = answer(network, batches)
        changed = (exact != rounded).float().mean()
        print(f"{name}: {slow / quick:.2f}× as fast, and {changed:.1%} of the answers change")


if __name__ == "__main__":
    main()
