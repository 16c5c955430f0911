import dataclasses

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import jaxbasics as jb
from jaxbasics.cli.output import write_csv


def test_predictions_follow_the_names_of_the_columns(cli, trained, customers, write):
    file, folder, _ = trained
    expected = jb.load(folder / "model.safetensors").predict_proba(customers)
    shuffled = write(customers["plan", "spend", "id", "age"].rename({"age": "AGE"}), separator=";")
    table = cli.csv("predict", folder / "model.safetensors", shuffled, "--keep", "id")
    assert table.columns == ["id", "prediction", "probability_no", "probability_yes"]
    assert table["id"].equals(customers["id"])
    np.testing.assert_allclose(table[:, 2:], expected)
    assert table["prediction"].to_list() == np.where(expected[:, 1] >= 0.5, "yes", "no").tolist()


def test_blanks_and_new_categories_are_predicted_and_counted(cli, trained, customers, write):
    file = write(customers.with_columns(age=None, plan=pl.lit("gold")))
    result = cli("predict", trained[1], file)
    assert "never saw in 200 rows: 'gold'" in result.stderr
    assert pl.read_csv(result.stdout_bytes)["probability_yes"].is_between(0, 1).all()
    assert cli.json("evaluate", trained[1], file)["unseen_categories"] == {"plan": {"gold": 200}}


def test_evaluating_the_test_rows_gives_the_test_score(cli, trained, customers, write):
    test = jb.splits.train_test(200, stratify=customers["churn"].to_numpy()).test
    file = write(customers[test])
    answer = cli.json("evaluate", trained[1], file)
    assert answer["score"] == pytest.approx(trained[2]["test_score"])
    assert answer["baseline"] == pytest.approx(trained[2]["scores"]["log_loss"]["test_baseline"])
    predicted = cli.csv("predict", trained[1], file)["prediction"]
    accuracy = metrics.accuracy_score(customers[test]["churn"], predicted)
    assert answer["scores"]["accuracy"] == pytest.approx(accuracy)
    assert cli("evaluate", trained[1], file).stdout.startswith(
        f"log_loss {answer['score']:.4g} on 40"
    )


def test_an_undefined_score_is_null(cli, trained, customers, write):
    file = write(customers.filter(churn="no").head(40))
    assert cli.json("evaluate", trained[1], file, "--metric", "roc_auc")["score"] is None


def test_files_that_do_not_fit_the_model_are_refused(cli, trained, customers, write):
    file, folder, _ = trained
    assert "no column 'age'" in cli.error("predict", folder, write(customers.drop("age")))
    unknown = write(customers.with_columns(churn=pl.lit("maybe")))
    assert "not one of the model's labels" in cli.error("evaluate", folder, unknown)
    assert str(file) in cli.error("predict", file, file)
    for source in (file, folder / "model.safetensors"):
        assert "overwrite an input" in cli.error("predict", folder, file, "--out", source)


def test_the_training_file_says_how_to_read_the_next(cli, customers, tmp_path):
    text = customers.with_columns(pl.col("plan") + "é").write_csv(include_header=False)
    (file := tmp_path / "old.csv").write_text("Export\n" + text, "cp1252")
    flags = ["--encoding", "cp1252", "--no-header", "--skip", "1", "--out", tmp_path]
    cli("sweep", file, "--target", "column_5", *flags)

    file.write_text(text, "cp1252")
    result = cli("predict", tmp_path, file)
    assert len(pl.read_csv(result.stdout_bytes)) == 200  # with no header, nothing is skipped
    assert result.stderr.endswith("with --encoding cp1252 --no-header, as in training.\n")
    file.write_text("1,2,3,4,5,6\n")
    assert "the training file had 5" in cli.error("predict", tmp_path, file)


def test_a_model_saved_from_python(cli, trained, tmp_path):
    fitted = dataclasses.replace(jb.load(trained[1] / "model.safetensors"), metadata={})
    fitted.save(model := tmp_path / "model.safetensors")
    assert "--target" in cli.error("evaluate", model, trained[0])
    score = cli.json("evaluate", model, trained[0], "--target", "churn")["score"]
    assert score == cli.json("evaluate", trained[1], trained[0])["score"]
    dataclasses.replace(fitted, schema=None).save(model)
    assert "no column names" in cli.error("predict", model, trained[0])


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-"]
    harmless = ["-5", "-1.5e3", "+7", "-0,5", "a=b", None]
    columns = [pl.Series("=name", formulas), pl.Series("b", harmless), pl.Series("b", range(-6, 0))]
    write_csv(columns, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False).to_dict(as_series=False) == {
        "'=name": ["'" + cell for cell in formulas],
        "b": harmless,
        "b.1": ["-6", "-5", "-4", "-3", "-2", "-1"],
    }


@pytest.mark.parametrize("name", ["age", "plan"])
def test_a_wholly_blank_column_is_named(cli, trained, customers, write, name):
    blank = customers.with_columns(pl.lit(None).alias(name))
    assert f"{name!r} has no value in any row" in cli("predict", trained[1], write(blank)).stderr
    with pytest.warns(jb.FitWarning, match="no value in any row"):
        jb.load(trained[1] / "model.safetensors").predict(blank)


def test_csv_is_not_written_under_another_formats_name(cli, trained, tmp_path):
    assert ".csv" in cli.error("predict", trained[1], trained[0], "--out", tmp_path / "out.xlsx")
    assert not (tmp_path / "out.xlsx").exists()


def test_a_column_of_words_is_not_to_be_declared_missing(cli, trained, customers, write):
    message = cli.error("predict", trained[1], write(customers.with_columns(age="plan")))
    assert "no number at all" in message
    assert "--missing" not in message
