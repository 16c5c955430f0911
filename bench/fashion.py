"""Train CNNClassifier on Fashion-MNIST's 60,000 training images, and score its 10,000 test images.

The data is by Xiao, Rasul and Vollgraf; Debian packages it as dataset-fashion-mnist.
"""

import argparse
import gzip
import sys
import time
from pathlib import Path

import numpy as np

import jaxbasics as jb

TARGET = 0.89


def read(folder, part):
    """Images scaled to 0 to 1, and labels. The IDX files have headers of 16 and 8 bytes."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)
        for name, header in [
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        ]
    )
    return pixels.reshape(-1, 28, 28, 1) / np.float32(255), labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        (x, y), (x_test, y_test) = (read(options.folder, part) for part in ("train", "t10k"))
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Name the folder of its four files in --folder.")

    began = time.perf_counter()
    fitted = jb.fit(jb.CNNClassifier(epochs=options.epochs), x, y, seed=options.seed)
    seconds = time.perf_counter() - began
    accuracy = np.mean(fitted.predict(x_test) == y_test)
    print(f"{fitted.model}: test accuracy {accuracy:.2%} (target {TARGET:.0%})")
    print(f"{seconds:.1f} s, compilation included; each epoch's cost: {fitted.history.round(3)}")
    sys.exit(int(accuracy < TARGET))


if __name__ == "__main__":
    main()
