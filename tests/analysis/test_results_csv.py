import gzip
from pathlib import Path

import pandas as pd
import pytest

from nlitune.errors import NlituneError
from nlitune.results.reading import read_results, select_results
from nlitune.spreadsheet import write_csv
from tests.analysis.simulation import realistic
from tests.data.forms import workbook

PLAIN = """\
dataset,model,embedding,learning_rate,hidden_size,test_accuracy
None,NA,ação,1.6e-05,10,0.615
None,NA,ação,0.001,20,0.7
"""
HEADER = PLAIN.splitlines()[0]


def read(content, name="trials.csv", **others):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_results(name, **others).trials


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        gzip.compress(PLAIN.encode()),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
        "My results\n\n" + PLAIN + ",,,,,\n\n",
        PLAIN + PLAIN,
        PLAIN.replace("0.615", "61.5").replace("0.7", "70"),
        PLAIN.replace("0.615", "61.5%"),
        PLAIN.replace("test_accuracy", "Test Accuracy").replace("learning_rate", "Learning-rate"),
        PLAIN.replace("hidden_size", "params_hidden_size"),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("None", '"None" ').replace(",", "\t"),
        workbook(notes=[["About"]], runs=[line.split(",") for line in PLAIN.splitlines()]),
    ],
    ids=range(18),
)
def test_the_same_trials_however_they_were_saved(content):
    trials = read(content)
    assert trials[HEADER.split(",")].to_numpy().tolist() == [
        ["None", "NA", "ação", 1.6e-5, 10, 0.615],
        ["None", "NA", "ação", 0.001, 20, 0.7],
    ]
    assert set(trials.state) == {"COMPLETE"}
    assert set(trials.parameters) == {"learning_rate hidden_size"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "trials.csv is empty"),
        (HEADER, "trials.csv has no trials"),
        (b"PK\x03\x04\x00\x00", "truncated or damaged"),
        (gzip.compress(PLAIN.encode())[:-9], "is truncated"),
        (PLAIN.replace("test_accuracy", "score"), "no column test_accuracy"),
        (PLAIN.replace("hidden_size", "Model"), 'two columns named "model"'),
        (PLAIN + "\na,m,e,0.1,10,high\n", 'line 5: test_accuracy "high" is not a number'),
        (PLAIN + "a,m,e,fast,10,0.5\n", 'line 4: learning_rate "fast" is not a number'),
        (PLAIN + "a,m,e,0.1,10,62\n", "line 4: .* where other rows are fractions"),
        (PLAIN + "a,m,e,0.1,10,-0.5\n", "line 4: .* is not between 0 and 1"),
        (PLAIN + 'a,m,e,0.1,"1,024",0.5\n', "line 4: .* could be thousands or a decimal"),
        (PLAIN + "a,m,e,0.1,1.024,0.5\n", 'line 4: hidden_size "1.024" is not a whole number'),
        (PLAIN + ",m,e,0.1,10,0.5\n", 'line 4: dataset "" is empty'),
        (PLAIN + '"a\nb",m,e,0.1,10,0.5\na,m,e,0.1\n', "line 6: 4 of the 6 cells"),
        (PLAIN + "None,NA,ação,1e-3,20.0,0.8\n", "lines 3 and 4: different values for the same"),
        (f"{HEADER},state\na,m,e,0.1,10,0.5,DONE", 'line 2: state "DONE" is not COMPLETE'),
        (f"{HEADER},seed\na,m,e,0.1,10,0.5,1.5", 'line 2: seed "1.5" is not a whole number'),
    ],
    ids=range(17),
)
def test_a_fault_is_named_with_its_line(content, message):
    with pytest.raises(NlituneError, match=message):
        read(content)


def test_a_missing_file_is_named():
    with pytest.raises(NlituneError, match=r"absent\.csv does not exist"):
        read_results("absent.csv")


def test_a_row_without_a_score_has_failed(caplog):
    assert list(read(PLAIN + "a,m,e,0.1,10,\n").state) == ["COMPLETE", "COMPLETE", "FAIL"]
    assert "line 4: no test accuracy" in caplog.text


def test_an_unknown_column_is_a_parameter_only_if_it_tells_trials_apart():
    rows = [
        f"a,m,e,{rate},10,0.5,{pooling},{minutes},host{minutes % 2}"
        for minutes, (rate, pooling) in enumerate(
            [(1, "None"), (1, "max"), (2, "None"), (2, "max")]
        )
    ]
    trials = read("\n".join([f"{HEADER},pooling,minutes,host", *rows]))
    assert set(trials.parameters) == {"learning_rate hidden_size pooling"}
    assert list(trials.pooling) == ["None", "max"] * 2


def runs(**columns):
    """Two datasets with the same runs. The scores are all different."""
    table = pd.DataFrame(columns).assign(model="m", embedding="e")
    table = pd.concat([table.assign(dataset=name) for name in "ab"], ignore_index=True)
    return table.assign(test_accuracy=(50 + table.index) / 100)


RATES = [0.1, 0.1, 0.2, 0.2]
EXPORTS = {
    "learning_rate params_epochs": [
        runs(learning_rate=RATES, epochs=[2, 9, 2, 9]),
        runs(number=range(4), params_learning_rate=RATES, params_epochs=[2, 9, 2, 9]),
    ],
    "learning_rate": [
        runs(
            number=range(4), params_learning_rate=RATES, value=[1, 2, 3, 4], duration=[5, 6, 5, 6]
        ),
        runs(learning_rate=[0.1, 0.2, 0.3, 0.4], epochs=[2, 9, 2, 9]),
        runs(trial=range(4), learning_rate=RATES, epochs=[2, 9, 2, 9], best_epoch=1),
    ],
    "lr": [runs(Name=list("wxyz"), Runtime=[6, 6, 7, 7], _step=[1, 2, 1, 2], lr=[1, 2, 3, 4])],
    "alpha beta": [runs(alpha=RATES, beta=[1, 2, 1, 2], val_loss=[1, 2, 3, 4], fixed=7)],
    "params_max_epochs params_model params_seed": [
        runs(params_model=list("xxyy"), params_seed=[1, 2, 1, 2], params_max_epochs=3)
    ],
    "encoder_id lr": [runs(lr=RATES, encoder_id=list("xyxy"), run_id=[1, 2, 3, 4])],
    "precision weights": [runs(precision=[16, 32, 16, 32], weights=list("xxyy"))],
}


@pytest.mark.parametrize(
    ("names", "table"), [(names, table) for names in EXPORTS for table in EXPORTS[names]]
)
def test_other_tools_parameters_are_found_in_any_order_and_named(names, table, caplog):
    caplog.set_level("INFO", "nlitune")
    for columns in (table.columns, table.columns[::-1]):
        trials = read(table[columns].to_csv(index=False))
        assert sorted(trials.parameters[0].split()) == names.split()
        assert trials[names.split()].notna().all(axis=None)
        assert len(trials) == 8
    assert caplog.messages[0] == caplog.messages[1]
    assert "taken as parameters" in caplog.messages[0]


def test_a_swept_epochs_is_no_result_and_optunas_number_is_the_trial():
    trials = read_results(
        runs(number=[3, 2, 1, 0], learning_rate=RATES, epochs=[2, 9, 2, 9])
    ).trials
    assert (list(trials.params_epochs[:2]), list(trials.trial[:2])) == ([2, 9], [3, 2])
    assert trials.epochs.isna().all()


@pytest.mark.parametrize(
    "other",
    [
        {"lr": [1, 2, 3, 4], "watts": [5, 5, 6, 6]},
        {"learning_rate": RATES, "epochs": [2, 9, 3, 9], "trial": range(4)},
    ],
)
def test_what_cannot_be_told_is_asked_and_the_answer_is_obeyed(other):
    first, second, *_ = other
    with pytest.raises(NlituneError, match=f"cannot tell.*--parameter {first}"):
        read_results(runs(**other))
    assert set(read(runs(**other).to_csv(), parameters=[first]).parameters) == {first}
    both = read_results(runs(**other), parameters=[first, second]).trials
    assert len(both.parameters[0].split()) == 2
    with pytest.raises(NlituneError, match=f'Did you mean "{first}"'):
        read_results(runs(**other), parameters=f"{first}x")


@pytest.mark.parametrize(
    ("columns", "metrics"),
    [
        ({}, ["loss", "loss"]),
        ({"dev_accuracy": 0.5}, ["accuracy", "accuracy"]),
        ({"dev_accuracy": 0.5, "dev_loss": None}, ["accuracy", "accuracy"]),
        ({"dev_accuracy": 0.5, "dev_loss": [1, None]}, ["loss", "loss"]),
        ({"Metric": ["F1", "mcc"]}, ["f1", "mcc"]),
        ({"metric": ["f1", None]}, ["f1", "loss"]),
    ],
)
def test_every_trial_has_a_metric(columns, metrics):
    assert list(read(runs(lr=[1, 2], **columns).to_csv(index=False)).metric) == metrics * 2


@pytest.mark.parametrize(
    "columns",
    [{"metric": "auc"}, {"metric": ["auc", "f1"]}, {"metric": ["auc", "map"], "parameters": "lr"}],
)
def test_an_unknown_metric_is_refused(columns):
    with pytest.raises(NlituneError, match='line 2: metric "auc" is not one of loss, accuracy'):
        read(runs(lr=[1, 2], **columns).to_csv(index=False))


@pytest.mark.parametrize(
    ("columns", "asked"), [({}, None), ({}, ["lr", "metric"]), ({"parameters": "lr metric"}, None)]
)
def test_a_swept_metric_is_a_parameter(columns, asked):
    table = runs(lr=RATES, metric=["cosine", "euclidean"] * 2, **columns)
    trials = read_results(table, parameters=asked).trials
    assert list(trials.params_metric[:2]) == ["cosine", "euclidean"]
    assert (set(trials.parameters), set(trials.metric)) == ({"lr params_metric"}, {"loss"})


def test_curves_may_have_any_metric():
    curves = pd.DataFrame({"study": "a-m-e", "trial": 0, "epoch": [1, 2], "dev_mcc": [-0.2, 0.4]})
    found = read_results(runs(lr=[1]), curves=curves).curves
    assert (list(found.dev_mcc), found.dev_f1.count()) == ([-0.2, 0.4], 0)


def test_a_killed_run_has_failed_even_with_a_score_and_may_be_run_again():
    states = ["finished", "killed", "crashed", "Finished"]
    for column in ("State", "Status"):
        trials = read_results(runs(lr=[1, 1, 1, 2], **{column: states})).trials
        assert list(trials.state[:4]) == ["COMPLETE", "FAIL", "FAIL", "COMPLETE"]


def test_our_later_columns_are_parameters_only_where_the_file_says_so():
    table = runs(lr=RATES, precision=["tf32", "float32"] * 2, weights=[1, 2, 3, 4], trial=range(4))
    ours = read_results(table.assign(parameters="lr", reused_from="", trial_key="k")).trials
    assert (ours.parameters[0], ours.precision[0], ours.weights[3]) == ("lr", "tf32", 4)
    older = read_results(table.assign(parameters="lr weights", weights=list("wxyz") * 2)).trials
    assert (older.parameters[0], older.weights[3]) == ("lr weights", "z")


@pytest.mark.parametrize("other", ["Bi-LSTM", "bi lstm", "BI_LSTM"])
def test_names_that_differ_in_case_or_punctuation_are_announced(other, caplog):
    read_results(runs(lr=[1, 2, 3, 4]).assign(model=["bi_lstm"] * 7 + [other]))
    assert f"bi_lstm, {other} differ only" in caplog.text


@pytest.mark.parametrize("ending", ["", ".gz", ".xz"])
def test_a_folder_of_our_own_files_reads_back_exactly(tmp_path, ending):
    written = realistic(("=SUM(A1)", "'-x"), ("None",), ("e",), epochs=3, tag="NA")
    for name in ("trials", "curves", "predictions"):
        write_csv(getattr(written, name), tmp_path / f"{name}.csv{ending}")
    found = read_results(tmp_path)
    for name in ("trials", "curves", "predictions"):
        table = getattr(written, name)
        pd.testing.assert_frame_equal(
            getattr(found, name)[table.columns], table, check_dtype=False, check_exact=True
        )


@pytest.mark.parametrize("sources", [["runs"], ["runs/trials.csv", "runs/nested/trials.csv"]])
def test_every_file_and_every_nested_folder_is_reported(sources, nlitune_cli):
    for folder, dataset in (("runs", "alphaset"), ("runs/nested", "betaset")):
        Path(folder).mkdir()
        Path(folder, "trials.csv").write_text(PLAIN.replace("None", dataset))
    options = [word for source in sources for word in ("--from-csv", source)]
    assert "4 complete trials" in nlitune_cli("analyze", *options, "--out", "runs/report").out
    assert list(pd.read_csv("runs/report/ranges.csv").dataset) == ["alphaset", "betaset"]
    assert len(read_results(sources).trials) == 4  # the report's own tables are no trials


def test_a_folder_with_no_trials_is_named():
    with pytest.raises(NlituneError, match=r"has no trials\.csv"):
        read_results(".")


def test_interrupted_attempts_are_left_out():
    rows = "a,m,e,0.1,10,,0,FAIL,interrupted\na,m,e,0.1,10,0.5,1,COMPLETE,patience"
    assert list(read(f"{HEADER},trial,state,stop_reason\n{rows}").trial) == [1]


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("curves", "study,trial,epoch,dev_loss\ns,0,0,0.5", "line 2: .* Epochs count from 1"),
        ("curves", "study,trial,epoch,dev_loss\ns,0,1,0.5\ns,0,1,0.6", "lines 2 and 3"),
        ("predictions", "study,system,test_correct\ns,0,99:AA==", "line 2: test_correct"),
    ],
)
def test_faults_in_the_other_files(option, content, message):
    Path("other.csv").write_text(content)
    with pytest.raises(NlituneError, match=rf"other\.csv, {message}"):
        read(PLAIN, **{option: "other.csv"})


def test_a_dataframe_passes_the_same_checks():
    frame = read(PLAIN)
    pd.testing.assert_frame_equal(read_results(frame).trials, frame)
    with pytest.raises(NlituneError, match=r"The DataFrame, row 1: test_accuracy"):
        read_results(frame.assign(test_accuracy=[0.5, 7]))


def test_studies_are_selected_by_name_glob_or_group():
    results = realistic(("sick", "mine"), ("cnn", "bow"), ("glove",), epochs=1, suffix=".e1")

    def chosen(patterns):
        return sorted(set(select_results(results, patterns, None).trials.study))

    assert chosen("thesis") == chosen("thesis.e1") == ["sick-cnn-glove.e1"]
    assert chosen("sick-*-glove") == ["sick-bow-glove.e1", "sick-cnn-glove.e1"]
    assert chosen(["*-bow-*", "mine-bow-glove.e1"]) == ["mine-bow-glove.e1", "sick-bow-glove.e1"]
    with pytest.raises(NlituneError, match=r'Did you mean "mine-cnn-glove\.e1"'):
        chosen("mine-cnn-glove")


@pytest.mark.parametrize(
    ("name", "cells", "ranges"),
    [
        ("swept-epochs", 6, [24.0, 24.0]),
        ("optuna-params-epochs", 6, [24.0, 24.0]),
        ("optuna-number", 5, [15.1, 20.1]),
        ("wandb-runtime", 5, [15.0, 20.0]),
        ("wandb-state", 3, [8.0]),
    ],
)
def test_the_shared_exports(shared_data, name, cells, ranges):
    trials = read_results(shared_data / "exports" / f"{name}.csv").trials
    complete = trials.query("state == 'COMPLETE'")
    means = complete.groupby(["dataset", *trials.parameters[0].split()]).test_accuracy.mean()
    by_dataset = means.groupby("dataset")
    assert set(by_dataset.size()) == {cells}
    assert list(100 * (by_dataset.max() - by_dataset.min())) == pytest.approx(ranges)


def test_epochs_are_fractions_where_an_epoch_has_several_evaluations():
    curves = pd.DataFrame({"study": "a-m-e", "trial": 0, "epoch": [0.5, 1.0], "dev_loss": 1})
    found = read_results(runs(lr=[1], best_epoch=0.5, epochs=2), curves=curves)
    assert (found.trials.best_epoch[0], found.trials.epochs.dtype) == (0.5, "Int64")
    assert list(found.curves.epoch) == [0.5, 1]


CURVES = "study,trial,epoch,train_loss,dev_loss,dev_accuracy\nNA,0,1,,0.5,0.25\nNA,0,2,1,0.4,0.5\n"


@pytest.mark.parametrize(
    "content",
    [
        CURVES.replace(",", ";"),
        CURVES.replace("\nNA", "\n\nNA"),
        CURVES.replace("\nNA", "\n , ,,,,\nNA"),
        CURVES.replace("NA", '"NA"'),
        CURVES.replace("0.5\n", "0.5,\n"),
        CURVES.rstrip() + "\x1a",
        CURVES + CURVES,
        CURVES + "\ufeff" + CURVES,
    ],
)
def test_edited_curves_read_as_those_that_nlitune_wrote(content):
    Path("ours.csv").write_text(CURVES)
    Path("edited.csv").write_text(content)
    ours, edited = (
        read_results(runs(lr=[1]), curves=f"{n}.csv").curves for n in ("ours", "edited")
    )
    assert ours[["study", "dev_loss"]].to_numpy().tolist() == [["NA", 0.5], ["NA", 0.4]]
    pd.testing.assert_frame_equal(edited, ours)


def test_a_wrong_cell_in_our_own_curves_is_named_by_its_line():
    Path("curves.csv").write_text(CURVES.replace("0.4", "low"))
    with pytest.raises(NlituneError, match='line 3: dev_loss "low" is not a number'):
        read_results(runs(lr=[1]), curves="curves.csv")


def test_the_limit_on_a_line_holds_for_our_own_curves():
    Path("curves.csv").write_text(CURVES.replace("NA", "x" * 2**21, 1))
    with pytest.raises(NlituneError, match="line 2: over the limit of 2,097,152 characters"):
        read_results(runs(lr=[1]), curves="curves.csv")
