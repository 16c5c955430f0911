import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gensim.models import KeyedVectors
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxbasics as jb
from bench.word2vec import planted, recovered, theirs
from jaxbasics.data.corpus import read_corpus
from jaxbasics.models.networks.word2vec import NOISE, PASSAGE, Embeddings, Text

SENTENCES = planted(sentences=2000)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "planted.txt"
    path.write_text("\n".join(map(" ".join, SENTENCES)))
    return jb.fit(jb.Word2Vec(), path)


@pytest.fixture(scope="module")
def peer(fitted, tmp_path_factory):
    fitted.write_text(path := tmp_path_factory.mktemp("vectors") / "vectors.txt")
    return KeyedVectors.load_word2vec_format(path)


def test_planted_synonyms_are_recovered_as_well_as_by_gensim(fitted):
    gensims = recovered(*theirs(fitted.model, SENTENCES, workers=1))
    assert recovered(fitted.words, fitted.vectors) >= max(gensims - 0.02, 0.9)


def test_gensim_reads_the_text_format_exactly(fitted, peer):
    assert peer.index_to_key == fitted.words
    assert_array_equal(peer.vectors, fitted.vectors)


def test_nearest_words_and_analogies_are_gensims(fitted, peer):
    for found, expected in [
        (fitted.nearest("m3a"), peer.most_similar("m3a")),
        (fitted.analogy("m1a", "m1b", "m2a"), peer.most_similar(["m1b", "m2a"], ["m1a"])),
    ]:
        assert list(dict(found)) == list(dict(expected))
        assert dict(found) == pytest.approx(dict(expected), abs=1e-5)


def test_save_and_load_change_nothing(fitted, tmp_path):
    fitted.save(path := tmp_path / "words.safetensors")
    loaded = jb.load(path)
    assert loaded.nearest("m3a") == fitted.nearest("m3a")
    assert_array_equal(loaded.transform(["m0a", "m9b"]), fitted.transform(["m0a", "m9b"]))
    assert_array_equal(loaded.counts, fitted.counts)


def test_the_seed_decides_the_vectors(fitted):
    assert_array_equal(jb.fit(jb.Word2Vec(), SENTENCES).vectors, fitted.vectors)
    assert not np.allclose(jb.fit(jb.Word2Vec(), SENTENCES, seed=1).vectors, fitted.vectors)


def test_a_tiny_vocabulary_is_stable():
    fitted = jb.fit(jb.Word2Vec(subsample=0), planted(meanings=5, sentences=600, length=40))
    assert recovered(fitted.words, fitted.vectors) == 1


def test_divergence_is_reported():
    with pytest.warns(jb.FitWarning, match="Lower learning_rate"):
        diverged = jb.fit(jb.Word2Vec(learning_rate=100), SENTENCES)
    with pytest.raises(ValueError, match="diverged"):
        diverged.nearest("m3a")


def test_a_step_is_the_textbook_updates_averaged_over_repeats():
    rng, window, rate = np.random.default_rng(0), 2, 0.001
    size = PASSAGE + 2 * window
    v, u = rng.normal(size=(2, 500, 3))
    words, noise = rng.integers(400, size=size), rng.integers(400, size=NOISE)
    sentence = np.arange(size) // 7
    expected_v, expected_u = v.copy(), u.copy()
    for i in range(window, window + PASSAGE):
        for j in range(i - window, i + window + 1):
            if i != j and sentence[i] == sentence[j]:
                for other, label, share in [(words[j], 1, 1), *((n, 0, 5 / NOISE) for n in noise)]:
                    step = rate * share * (window + 1 - abs(i - j)) / window
                    step *= label - expit(v[words[i]] @ u[other])
                    expected_v[words[i]] += (
                        step * u[other] / np.sum(words[window:-window] == words[i])
                    )
                    expected_u[other] += step * v[words[i]] / np.sum(np.r_[words, noise] == other)

    learn = jax.jit(jb.Word2Vec(window=window, learning_rate=rate)._learn)
    params, _ = learn(Embeddings(v, u), Text(words, sentence, np.ones(size)), noise, jnp.ones(()))
    assert_allclose(params, [expected_v, expected_u], atol=1e-6)


def test_a_larger_vocabulary_needs_no_more_working_memory():
    def scratch(words):
        table = jax.ShapeDtypeStruct((words, 16), np.float32)
        passage = Text(*np.zeros((2, PASSAGE + 10), np.int32), np.ones(PASSAGE + 10))
        learn = jax.jit(jb.Word2Vec()._learn, donate_argnums=0)
        lowered = learn.lower(Embeddings(table, table), passage, np.zeros(NOISE, int), jnp.ones(()))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(1_000_000) == scratch(10_000)  # so no table is copied, or has a gradient


def test_a_file_is_split_into_words_and_sentences(tmp_path):
    (path := tmp_path / "text").write_text(
        "\ufeff'Tis don't, DON'T!\r\n\nहिन्दी tis--हिन्दी rare", "utf-8"
    )
    vocabulary, counts, stream = read_corpus(path, min_count=2, max_words=10)
    assert vocabulary.tolist() == ["don't", "tis", "हिन्दी"] and counts.tolist() == [2, 2, 2]
    assert stream.tolist() == [1, 0, 0, -1, -1, 2, 1, 2, -1]


def test_shakespeare_puts_kin_together(data):
    fitted = jb.fit(jb.Word2Vec(dimensions=32), data / "text/tinyshakespeare.txt")
    kin = {"son", "father", "mother", "daughter", "sister", "wife", "husband", "uncle", "cousin"}
    assert len(kin & dict(fitted.nearest("brother")).keys()) >= 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ([], "two words"),
        ([["a", "b"]], "lower min_count"),
        ([["a"], ["b"]] * 5, "No sentence has two"),
        (["a whole sentence"], "lists of words"),
        (np.ones((3, 2)), "lists of words"),
    ],
)
def test_text_that_cannot_teach_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(jb.Word2Vec(), text)


def test_other_mistakes_are_named(fitted, tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'm3a'"):
        fitted.nearest("M3A")
    (path := tmp_path / "latin").write_bytes("café".encode("latin-1"))
    with pytest.raises(ValueError, match="not UTF-8"):
        jb.fit(jb.Word2Vec(), path)
    with pytest.raises(ValueError, match="jb.fit"):
        jb.sweep(jb.Word2Vec(), {"window": [2, 3]}, SENTENCES)
