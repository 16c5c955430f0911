"""Word2Vec beside gensim's skip-gram: planted synonyms recovered, and words a second.

Both get the same settings, and gensim a thread for each core. The speeds are of whole calls, from
sentences as lists of words to vectors, counting each word of the text once an epoch.
"""

import argparse
import os
import re
from functools import partial

import gensim
import numpy as np

import jaxbasics as jb
from bench.harness import timed
from bench.workloads import DATA


def planted(meanings=200, sentences=3000, length=12, seed=0):
    """Sentences from a sparse Markov chain of meanings, each spelled `m7a` or `m7b` at random."""
    rng = np.random.default_rng(seed)
    followers = rng.integers(meanings, size=(meanings, 8))
    chain = [rng.integers(meanings, size=sentences)]
    for _ in range(length - 1):
        chain.append(followers[chain[-1], rng.integers(8, size=sentences)])
    return [[f"m{m}{'ab'[rng.integers(2)]}" for m in row] for row in np.transpose(chain)]


def recovered(words, vectors):
    """The share of words whose nearest other word is their synonym."""
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (directions @ directions.T - 2 * np.eye(len(words))).argmax(1)
    return np.mean([word[:-1] == words[i][:-1] for word, i in zip(words, nearest, strict=True)])


def ours(model, sentences, seed=0):
    fitted = jb.fit(model, sentences, seed=seed)
    return fitted.words, fitted.vectors


def theirs(model, sentences, seed=0, workers=None):
    vectors = gensim.models.Word2Vec(
        sentences,
        sg=1,
        vector_size=model.dimensions,
        window=model.window,
        negative=int(model.negative),
        sample=model.subsample,
        alpha=model.learning_rate,
        epochs=model.epochs,
        min_count=model.min_count,
        seed=seed,
        workers=workers or os.cpu_count(),
    ).wv
    return vectors.index_to_key, vectors.vectors


def shakespeare():
    lines = (DATA / "text/tinyshakespeare.txt").read_text().lower().splitlines()
    return [re.findall(r"\w+(?:'\w+)*", line) for line in lines]


def uniform(words):
    """A million words of noise: only the size of the vocabulary differs."""
    numbers = np.random.default_rng(0).integers(words, size=(50_000, 20))
    return numbers.astype(str).tolist()


def main():
    texts = {
        "shakespeare": shakespeare,
        "1000-words": partial(uniform, 1000),
        "100000-words": partial(uniform, 100_000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from synonyms, {', '.join(texts)}")
    names = parser.parse_args().names or ["synonyms", *texts]
    if unknown := set(names) - {"synonyms", *texts}:
        parser.error(f"unknown names {sorted(unknown)}")

    model = jb.Word2Vec()
    for count in (1000, 2000, 4000) if "synonyms" in names else ():
        sentences = planted(sentences=count)
        mine, gensims = (
            np.mean([recovered(*train(model, sentences, seed)) for seed in range(3)])
            for train in (ours, theirs)
        )
        print(f"synonyms in {count} sentences: jaxbasics {mine:.1%}, gensim {gensims:.1%}")
    for name in filter(texts.__contains__, names):
        try:
            sentences = texts[name]()
        except FileNotFoundError as error:
            print(f"{name}: skipped ({error})")
            continue
        words = model.epochs * sum(map(len, sentences))
        first = timed(ours, model, sentences)[0]
        turns = [[timed(train, model, sentences)[0] for train in (ours, theirs)] for _ in range(2)]
        warm, peer = np.min(turns, axis=0)
        print(
            f"{name}, words a second: jaxbasics {words / warm:,.0f} (first call "
            f"{words / first:,.0f}), gensim {words / peer:,.0f}, ratio {peer / warm:.2f}"
        )


if __name__ == "__main__":
    main()
