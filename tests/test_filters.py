import pytest
from conftest import REAL_DATA, ROOT, checked, labels, listed, needs_real_data, touch, write_rows

from cxr_ray import InputError
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.records import FILTERED
from cxr_ray.study.study_file import dump_study, load_study

ROWS = [
    ("a", "No Finding", "PA", "30", ""),
    ("b", "No Finding", "AP", "4", ""),
    ("c", "COVID-19", "ap supine", "", "mild"),
    ("d", "COVID-19|Mass", "PA", "18", "7,5"),
    ("e", "Mass", "PA", "70", "12"),
    ("f", "Nodule", "lateral", "50", ""),
    ("g", "Nodule", "", "50", ""),
]


@pytest.fixture
def table(tmp_path):
    touch(tmp_path, *(row[0] for row in ROWS))
    columns = ("path", "labels", "view", "age", "severity")
    return write_rows(tmp_path / "t.csv", [dict(zip(columns, row, strict=True)) for row in ROWS])


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ("{label: normal}", "ab"),
        ("{label: [covid, Mass]}", "cde"),
        ("{without: [COVID-19, Mass]}", "abg"),
        ("{view: ap}", "bc"),
        ("{age: {min: 18}}", "adeg"),
        ("{age: {min: 4, max: 18}, view: PA}", "d"),
        ("{severity: MILD}", "c"),
        ("{severity: {max: 7.5}}", "d"),
        ("[{label: No Finding, age: {max: 5}}, {severity: {min: 8}}]", "be"),
    ],
)
def test_a_filter_keeps_what_meets_a_rule_and_gives_the_rest_a_reason(table, rules, kept):
    found = listed("table", table, f"sources.s.filter={rules}")
    assert "".join(used_images(found.images)["name"]) == kept
    assert set(found.images["excluded"].dropna()) == {FILTERED, "lateral view"}
    (table.parent / "again.yaml").write_text(dump_study(found.study))
    assert load_study(table.parent / "again.yaml") == found.study


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("filter={label: Mas}", "filter: no source names 'Mas'; the nearest finding is 'Mass'"),
        ("filter={severity: MLD}", "no image has 'MLD'; the nearest is 'mild'"),
        ("filter={age: {min: 99}}", "keeps none"),
        ("filter={relabel: a|b}", "one name"),
        ("relabel={Mass: mean}", "cannot be the name of a class"),
        ("relabel={Mas: Lump}", "the nearest finding is 'Mass'"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(table, setting, message):
    with pytest.raises(InputError, match=message):
        listed("table", table, f"sources.s.{setting}")


def test_the_rules_classes_exclude_each_other_but_a_second_finding_is_never_a_negative(table):
    rules = "[{label: COVID-19, relabel: Ill}, {label: Mass, relabel: Mass}, "
    rules += "{age: {max: 9}, relabel: Child}, {label: Nodule}]"
    images = used_images(listed("table", table, f"sources.s.filter={rules}").images)
    assert dict(zip(images["name"], labels(images, "Ill", "Mass", "Child"), strict=True)) == {
        "b": [0, 0, 1],
        "c": [1, 0, 0],
        "d": [1, -1, 0],
        "e": [0, 1, 0],
        "g": [-1, 0, -1],
    }


@pytest.mark.parametrize(("kind", "label"), [("multilabel", -1), ("multiclass", 0)])
def test_rules_make_real_findings_exclusive_only_in_a_multiclass_task(table, kind, label):
    rules = "[{label: Nodule, relabel: TB}, {label: Mass, relabel: Mass}]"
    images = used_images(
        listed("table", table, f"sources.s.filter={rules}", f"task.kind={kind}").images
    )
    assert labels(images, "Tuberculosis") == [[label], [label], [1]]


def test_merged_findings_are_ruled_out_only_together(tmp_path):
    touch(tmp_path, *"abcd")
    cells = zip("abcd", ("1", "0", "0", ""), ("", "0", "", "1"), strict=True)
    table = write_rows(
        tmp_path / "t.csv", [{"path": p, "Mass": m, "Nodule": n, "Edema": "0"} for p, m, n in cells]
    )
    found = listed("table", table, "sources.s.relabel={Mass: Lump, nodule: lump}")
    assert found.study.classes == ("Lump",)
    assert labels(found.images, "Lump", "Mass") == [[1, -1], [0, -1], [-1, -1], [1, -1]]


def test_one_folder_under_two_filters_is_one_site(table):
    sources = {
        name: {"kind": "table", "path": table, "filter": {"age": age, "relabel": name}}
        for name, age in (("Old", {"min": 40}), ("Young", {"max": 39}))
    }
    assert set(checked({"sources": sources, "split": {"folds": 2}}).images["site"]) == {"Old"}


def test_a_balanced_subset_has_equal_classes_whatever_the_other_class(tmp_path):
    names = {"covid": 12, "normal": 40, "mass": 25}
    touch(tmp_path, *(f"{name}/{n}.png" for name, count in names.items() for n in range(count)))

    def subset(classes, settings):
        task = f"task={{kind: multiclass, classes: [{classes}], {settings}}}"
        drawn = used_images(listed("folders", tmp_path, task).images)["name"]
        return {name: set(files) for name, files in drawn.groupby(drawn.str.partition("/")[0])}

    assert {len(files) for files in subset("covid, normal, mass", "balance: true").values()} == {12}
    first, second = (
        subset(f"normal, {other}", "most_per_class: 20") for other in ("covid", "mass")
    )
    assert (len(first["covid"]), len(second["mass"]), len(first["normal"])) == (12, 20, 20)
    assert first["normal"] == second["normal"]


def job_study(job, root, *more):
    sources = load_study(job).sources
    places = [
        f"sources.{name}.{setting}"
        for name in sources
        for setting in (f"path={root}/{name}", "partial=true")
    ]
    return checked(job, *places, *more)


@needs_real_data
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("binary", [437, 437]),
        ("paediatric-normals", [437, 437]),
        ("age", [554, 554]),
        ("brixia-low", [68, 22]),
        ("three-class", [374] * 3),
        ("four-class", [135] * 4),
    ],
)
def test_each_covscreen_job_gives_every_image_exactly_one_class(name, counts):
    found = job_study(ROOT / f"jobs/covscreen-{name}.yaml", REAL_DATA)
    rows = labels(used_images(found.images), *found.study.classes)
    assert {tuple(sorted(row)) for row in rows} == {(0,) * (len(counts) - 1) + (1,)}
    assert [sum(column) for column in zip(*rows, strict=True)] == counts


@pytest.mark.parametrize("grade", ["NORMAL-PCR+", "MILD", "MODERATE", "SEVERE"])
def test_each_severity_job_takes_its_grade_of_covidgr(tmp_path, grade):
    grades = ["NORMAL-PCR+", "MILD", "MODERATE", "SEVERE"] * 5
    touch(tmp_path / "covidgr", *(f"{folder}/{n}.jpg" for folder in "PN" for n in range(20)))
    write_rows(
        tmp_path / "covidgr/severity.csv",
        [{"Name": n, "Severity": g} for n, g in enumerate(grades)],
    )
    job = ROOT / f"jobs/covscreen-severity-{grade.lower().strip('+')}.yaml"
    images = used_images(job_study(job, tmp_path).images)
    assert images["severity"].fillna("").value_counts().to_dict() == {"": 5, grade: 5}
