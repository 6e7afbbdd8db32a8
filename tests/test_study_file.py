import typing
from pathlib import Path

import pytest
from conftest import ROOT

from cxr_ray import InputError
from cxr_ray.catalog.findings import NIH_FINDINGS
from cxr_ray.recipes import RECIPES
from cxr_ray.study.settings import SelectSettings, TrainSettings
from cxr_ray.study.study_file import dump_study, load_study
from cxr_ray.study.weights import read_weights

SOURCES = "sources:\n  nih: {path: data/nih}\n"


def load(tmp_path, text, *overrides, encoding="utf-8"):
    (tmp_path / "study.yaml").write_text(text, encoding=encoding)
    return load_study(tmp_path / "study.yaml", overrides)


def test_only_sources_is_required(tmp_path):
    study = load(tmp_path, SOURCES + "train:\n")
    assert (study.select.method, study.train.recipe, study.run_count) == ("all", "fast", 5)


def test_paths_start_at_the_file_but_overrides_at_the_working_folder(tmp_path):
    study = load(tmp_path, SOURCES + "network: {weights: w.pth}", "sources.cohen.path=x # y")
    assert study.sources["nih"].path == str(tmp_path / "data/nih")
    assert study.network.weights == str(tmp_path / "w.pth")
    assert study.sources["cohen"].path == str(Path.cwd() / "x # y")


def test_values_are_typed_by_the_settings_and_not_by_yaml(tmp_path):
    text = SOURCES + "task: {classes: [no, 1, 010]}\ntrain: {learning_rate: 1e-4, epochs: 010}"
    study = load(tmp_path, text)
    assert study.task.classes == ("no", "1", "010")
    assert (study.train.learning_rate, study.train.epochs) == (1e-4, 10)


def test_overrides_take_lists_mappings_and_null(tmp_path):
    overrides = ["task.classes=[Mass, Nodule]", "sources.w={kind: table, path: t.csv}"]
    study = load(tmp_path, SOURCES, *overrides, "sources.nih=null")
    assert study.task.classes == ("Mass", "Nodule")
    assert {name: s.path for name, s in study.sources.items()} == {"w": str(Path.cwd() / "t.csv")}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_read_the_same(tmp_path, encoding):
    assert load(tmp_path, SOURCES, encoding=encoding) == load(tmp_path, SOURCES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOURCES + "train:\n  epohcs: 3", "line 4: unknown key `train.epohcs`.*`train.epochs`"),
        (SOURCES + "epochs: 3", "line 3: unknown key `epochs`.*`train.epochs`"),
        ("sorces:\n  nih: {path: x}", "line 1: .*nearest is `sources`"),
        ("sources:\n  nih: {pth: x}", "line 2: .*nearest is `sources.nih.path`"),
        (SOURCES + "split: {folds: 1}", "line 3: split.folds: .*greater than or equal to 2"),
        (SOURCES + "train: {epochs: true}", "line 3: train.epochs: .*integer"),
        (SOURCES + "select: {threshold: .nan}", "line 3: select.threshold"),
        (SOURCES + "split: {kind: source}", "line 3: split: to hold sources out, give both"),
        (SOURCES + "split: {kind: source, test: x}", "split.test must name some of the sources"),
        ("sources: {a: {path: x, filter: {lable: Mass}}}", "nearest is `sources.a.filter.0.label`"),
        ("sources: {a: {path: x, filter: [{severity: {mn: 1}}]}}", "filter.0.severity.min`"),
        (SOURCES + "prepare: {size: 64}", "prepare.size .* less than train.size"),
        (SOURCES + "split: {kind: all, protocol: paper}", "line 3: .*needs kind: folds"),
        (SOURCES + SOURCES, "line 3: `sources` is given twice"),
        (SOURCES + "train: {epochs: 3", "line 3: not valid YAML"),
        ("sources:\n  a/b: {path: x}", "line 2: .*a source's name"),
        ("sources:\n  nih: data/nih", "line 2: sources.nih: give settings here"),
        ("sources: &loop {a: *loop}", "no setting is this deep"),
        ("task: {kind: multiclass}", "`sources` is required"),
        ("", "a study file holds settings"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"study.yaml.*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "--set train.epoch=3: .*nearest is `train.epochs`"),
        ("trian.epochs=3", "--set trian.epochs=3: .*nearest is `train`"),
        ("train.epochs", "key.path=value"),
        ("train.size=big", "--set train.size=big: train.size"),
        ("store=ftp://host/store", "or s3://BUCKET"),
    ],
)
def test_a_mistaken_override_is_named(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, SOURCES, override)


def test_a_dumped_study_reads_back_the_same(tmp_path):
    study = load(tmp_path, SOURCES + "task: {classes: ['null', é]}")
    assert load(tmp_path, dump_study(study)) == study
    assert "torch:" in dump_study(study)


def test_the_jobs_are_the_papers():
    true, paper = (
        load_study(ROOT / f"jobs/{name}.yaml") for name in ("varpedis", "varpedis-paper")
    )
    for study in (true, paper):
        assert study.task.classes == (*NIH_FINDINGS, "COVID-19")
        paper_values = {"threshold": 0.7, "buckets": 5, "min_bucket": 200, "per_bucket": 200}
        assert study.select == SelectSettings(method="varpedis", keep_all_up_to=500, **paper_values)
        assert (study.run_count, study.train.recipe) == (50, "varpedis")
    assert (true.task.kind, true.split.protocol) == ("multilabel", "patient")
    assert (paper.task.kind, paper.split.protocol) == ("multiclass", "paper")


def test_the_settings_offer_what_learning_has():
    assert typing.get_args(TrainSettings.model_fields["recipe"].annotation) == tuple(RECIPES)


@pytest.mark.parametrize("name", ["not a/model/name", "absent.safetensors"])
def test_absent_weights_are_an_error_and_never_random(name):
    with pytest.raises(InputError, match=r"network\.weights"):
        read_weights(name)


def test_one_name_stands_for_a_list_of_one():
    source = {"path": "nih", "rules_out": "COVID-19"}
    study = load_study({"sources": {"nih": source}, "task": {"classes": "Mass"}})
    assert study.sources["nih"].rules_out == ("COVID-19",) and study.classes == ("Mass",)
