"""Dates, blanks and words as features, and the sparse matrix."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

from jaxbasics.data.tables import Schema, from_frame, infer_schema
from jaxbasics.data.tables.infer import offer_words


def table_of(**columns):
    return from_frame(pd.DataFrame(columns))


def reloaded(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


@pytest.mark.parametrize(
    ("step", "count", "parts"),
    [
        ("D", 10, ["trend"]),
        ("D", 60, ["trend", "weekday"]),
        ("h", 72, ["trend", "hour"]),
        ("MS", 12, ["trend", "season"]),
        ("W", 110, ["trend", "season"]),
        ("YS", 9, ["trend"]),
        ("29h", 400, ["trend", "season", "weekday", "hour"]),
    ],
)
def test_a_date_gives_the_cycles_that_it_spans(step, count, parts):
    table = table_of(at=pd.date_range("2021-01-01", periods=count, freq=step), x=1.0)
    assert list(infer_schema(table, dates=True).columns[0].levels) == parts
    assert infer_schema(table).dropped == {"at": "dates"}


def test_date_features_agree_with_pandas_however_the_dates_are_written():
    times = pd.date_range("1969-06-01", periods=400, freq="29h", tz="Asia/Tokyo")
    schema = reloaded(infer_schema(table_of(at=times), dates=True))
    for written in (times, times.astype(str), times.strftime("%d/%m/%Y %H:%M")):
        x = schema.encode(table_of(at=written)).x
        years = times.year + (times.day_of_year - 1) / 365.25
        assert_allclose(x[:, 0], years, atol=0.006)
        assert_allclose(x[:, 2], np.cos(2 * np.pi * years), atol=0.04)
        assert_array_equal(x[:, 5:12], np.eye(7)[times.day_of_week])
        assert_array_equal(x[:, 12:], np.eye(24)[times.hour])


def test_training_settles_the_order_of_day_and_month():
    schema = reloaded(infer_schema(table_of(at=["13/01/2024", "15/01/2024"]), dates=True))
    one, other = (schema.encode(table_of(at=[day])).x for day in ("01/02/2024", "2024-02-01"))
    assert one == other
    table = table_of(at=["01/02/2024", "03/02/2024"], x=1.0)
    assert infer_schema(table, dates=True).dropped == {"at": "dates"}
    assert "could be 01 February 2024 or 02 January 2024" in table.notes[0]


def test_another_order_of_day_and_month_draws_a_note():
    schema = infer_schema(table_of(at=["13/01/2024", "15/01/2024"]), dates=True)
    for year in ("2024", "99"):
        table = table_of(at=[f"01/02/{year}", f"01/25/{year}"])
        schema.encode(table)
        (note,) = table.notes
        assert f"'01/25/{year}'" in note
        assert "read as month/day/year, though in training they were day/month/year" in note
    for day in ("25/01/2024", "25/01/99", "2024-01-25", "Jan 25, 2024"):
        table = table_of(at=[day])
        schema.encode(table)
        assert not table.notes


def test_blanks_get_a_feature_and_new_categories_do_not_share_it():
    table = table_of(n=[1, None, 3], full=[1, 2, 4], c=["a", "b", None])
    schema = reloaded(infer_schema(table, blanks=True))
    assert schema.feature_names == ["n", "n is blank", "full", "c=a", "c=b", "c is blank"]
    x = schema.encode(table_of(n=[None, 2], full=[1, 1], c=["NA", "z"])).x
    assert_array_equal(x, [[np.nan, 1, 1, 0, 0, 1], [2, 0, 1, 0, 0, 0]])


def test_only_the_training_rows_teach():
    table = table_of(
        n=[1, 2, None],
        c=["a", "b", "c"],
        at=["2020-01-01", "2020-01-02", "2023-05-05"],
        msg=["one two", "two", "three"],
    )
    options = {"text": ["msg"], "dates": True, "blanks": True}
    schema = infer_schema(table, training=np.arange(2), **options)
    assert schema.feature_names == ["n", "c=a", "c=b", "at trend", "msg:one", "msg:two"]
    assert schema == infer_schema(table.take([0, 1]), **options)
    assert schema.word_spans == ((4, 6),)


def test_word_features_equal_scikit_learns():
    rng = np.random.default_rng(0)
    words = ["Free", "free", "win", "a", "NA", "42", "naïve", "Привет", "κόσμε", "안녕"]
    texts = [", ".join(rng.choice(words, rng.integers(6))) for _ in range(50)]
    table = table_of(msg=texts)
    schema = reloaded(infer_schema(table, text=["msg"]))
    theirs = TfidfVectorizer(token_pattern=r"\w+").fit(texts)
    assert list(schema.columns[0].levels) == theirs.get_feature_names_out().tolist()
    assert_allclose(schema.encode(table).x, theirs.transform(texts).toarray())


def test_words_keep_their_marks_and_unknown_ones_only_dilute():
    schema = infer_schema(table_of(msg=["हिन्दी भाषा £5"]), text=["msg"])
    assert schema.columns[0].levels == ("5", "£", "भाषा", "हिन्दी")
    x = schema.encode(table_of(msg=["5", "5 new", "new", "..."])).x
    assert_allclose(x[:, 0], [1, 0.5**0.5, 0, 0])
    assert not schema.encode(table_of(msg=[None])).x.any()


def test_free_text_is_offered_its_flag(read):
    text = "n,my note\n" + "".join(f"{row % 3},this is note {row}\n" for row in range(12))
    schema = infer_schema(table := read(text))
    assert "--text 'my note'" in offer_words(table, schema.dropped)
    with pytest.raises(ValueError, match="No column is left.*--text 'my note'"):
        infer_schema(read(text), exclude=["n"])


def test_the_sparse_matrix_equals_the_dense_one():
    table = table_of(
        n=[0, None, 3.5],
        c=["a", None, "b"],
        msg=["x y x", "", "y"],
        at=["2020-01-01", "", "2020-03-05"],
    )
    schema = infer_schema(table, text=["msg"], dates=True, blanks=True)
    sparse = schema.encode(table, sparse=True).x
    assert sparse.format == "csr"
    assert_array_equal(sparse.toarray(), schema.encode(table).x)


def test_thousands_of_categories_never_make_a_dense_block():
    table = table_of(a=1.0, name=[f"shop {row % 5000}" for row in range(20_000)])
    assert infer_schema(table).dropped == {"name": "more than 1,000 categories"}
    tracemalloc.start()
    schema = infer_schema(table, sparse=True)
    x = schema.encode(table, sparse=schema.is_sparse).x
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.shape == (20_000, 5001) and x.nnz == 40_000
    assert peak < 50e6  # of 800 MB
    with pytest.raises(ValueError, match="dense matrix of 8 GB.*'name' has 5,000.*linear model"):
        schema.encode(table.take(np.arange(200_000) % 20_000))


def test_text_without_spaces_gives_scikit_learns_character_pairs():
    texts = ["这个手机很好", "快递很差很差", "コーヒーが好き", "อาหารอร่อยมาก"]
    schema = reloaded(infer_schema(table := table_of(msg=texts), text=["msg"]))
    theirs = TfidfVectorizer(analyzer="char", ngram_range=(2, 2)).fit(texts)
    assert list(schema.columns[0].levels) == theirs.get_feature_names_out().tolist()
    assert_allclose(schema.encode(table).x, theirs.transform(texts).toarray())


def test_pairs_stop_at_other_scripts_and_words_that_are_cut_stay_whole():
    def words(*texts):
        return set(infer_schema(table_of(msg=texts), text=["msg"]).columns[0].levels)

    assert words("新款iPhone真的很不错，好", None) == {
        *["新款", "iphone", "真的", "的很", "很不", "不错", "好"]
    }
    assert words("这个 计算机 很 好") == {"这个", "计算机", "很", "好"}


def test_a_saved_vocabulary_of_whole_phrases_keeps_its_meaning():
    column = {"name": "msg", "kind": "text", "levels": ["手机", "手机很好"], "idf": [1.0, 1.0]}
    saved = {"version": 2, "columns": [column], "dropped": {}, "missing": [], "decimal": None}
    assert Schema.from_json(saved).encode(table_of(msg=["手机很好"])).x.tolist() == [[0, 1]]


def test_free_text_without_spaces_is_offered_its_flag(read):
    text = "n,note\n" + "".join(f"{row % 3},这个手机真的很不错{row}\n" for row in range(12))
    assert infer_schema(read(text)).dropped == {"note": "free text"}


def test_values_far_outside_the_training_range_are_named():
    def notes(**columns):
        schema.encode(table := table_of(**columns), check_range=True)
        return table.notes

    training = table_of(age=[20, None, 80, 9000], at=["2020-01-01", "2021-01-01"] * 2, flat=1.0)
    schema = reloaded(infer_schema(training, training=np.arange(3), dates=True))
    assert not notes(age=[0, 150, None], at="2022-06-01", flat=7.0)
    age, at = notes(age=[30, 540, -999], at="1970-01-01", flat=1.0)
    assert "'age' has '540' in row 1, far outside its training range (20 to 80)" in age
    assert "2 such rows" in age
    assert "(years 2020.0 to 2021.0)" in at
    schema = infer_schema(table_of(height=[150, 200]))
    assert notes(height=[1.8]) and not notes(height=[60])


@pytest.mark.parametrize(
    ("column", "reference"),
    [
        (pd.Categorical(["low", "none", "high"], ["unused", "none", "low", "high"], True), "none"),
        (pd.Categorical([1, 5, None], [5, 1]), "5"),
        (pd.Categorical([True, False, True], [True, False]), "True"),
        (["low", "none", "low"], None),
    ],
)
def test_a_categorical_type_names_the_reference_and_moves_no_feature(column, reference):
    (found,) = reloaded(infer_schema(table_of(dose=column))).columns
    assert found.reference == reference
    assert list(found.levels) == sorted(found.levels)
