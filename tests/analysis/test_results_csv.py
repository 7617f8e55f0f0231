import gzip
from pathlib import Path

import pandas as pd
import pytest

from nlitune.errors import NlituneError
from nlitune.results.reading import read_results, select_results
from nlitune.spreadsheet import write_csv
from tests.analysis.simulation import realistic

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
    ],
    ids=range(16),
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
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (gzip.compress(PLAIN.encode())[:-9], "damaged or cut short"),
        (PLAIN.replace("test_accuracy", "score"), "no column test_accuracy"),
        (PLAIN.replace("hidden_size", "Model"), 'two columns named "model"'),
        (PLAIN + "\na,m,e,0.1,10,high\n", 'line 5: test_accuracy "high" is not a number'),
        (PLAIN + "a,m,e,fast,10,0.5\n", 'line 4: learning_rate "fast" is not a number'),
        (PLAIN + "a,m,e,0.1,10,62\n", "line 4: .* where other rows are fractions"),
        (PLAIN + "a,m,e,0.1,10,-0.5\n", "line 4: .* is not between 0 and 1"),
        (PLAIN + 'a,m,e,0.1,"1,024",0.5\n', "line 4: .* could be thousands or a decimal"),
        (PLAIN + "a,m,e,0.1,1.024,0.5\n", 'line 4: hidden_size "1.024" is not a whole number'),
        (PLAIN + ",m,e,0.1,10,0.5\n", 'line 4: dataset "" is empty'),
        (PLAIN + '"a\nb",m,e,0.1,10,0.5\na,m,e,0.1\n', "line 6: 4 fields, where the header has 6"),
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
    with pytest.raises(NlituneError, match=r"Cannot read absent\.csv: No such file"):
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
