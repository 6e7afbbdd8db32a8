"""The settings of a study, each with its default and a line of help."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.fields import FieldInfo
from pydantic.functional_validators import model_validator

from cxr_ray.own_code import NAME_PATTERN, is_own_code
from cxr_ray.recipes import RECIPES, Recipe
from cxr_ray.storage.array_cache import cache_home
from cxr_ray.study.network_settings import NetworkSettings
from cxr_ray.study.setting_types import (
    Count,
    Names,
    NumberByClass,
    Precision,
    Section,
    Share,
    ShareByClass,
    Size,
)
from cxr_ray.study.source_settings import SourceSettings

MAX_TRIALS = 100_000
THRESHOLD_SETTINGS = ("sensitivity", "specificity", "threshold")
RECIPE_SETTINGS = {"epochs", "learning_rate", "batch_size", "frozen_stages", "grow_from"}


Method = Literal["all", "random", "varpedis", "kcenter", "herding"]


def _check_source_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise ValueError("a source's name may hold letters, digits, spaces, '.', '_' and '-'")
    return name


def _read_date(value: Any) -> Any:
    """pydantic alone would take `20190101` for a number of seconds."""
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("write the date as 2019-01-31") from None


class TaskSettings(Section):
    kind: Literal["multilabel", "multiclass"] = "multilabel"
    """A probability per finding, or one class per image."""
    classes: Annotated[Names, Field(min_length=1)] | None = None
    """By default, every finding that has both positive and negative images."""
    several_findings: Literal["keep", "exclude"] = "keep"
    """`keep` assigns an image with several classes to the rarest. `exclude` leaves it out."""
    balance: bool = False
    """Draw equally many images of every class, before the split, as CoVScreen does.

    The test set then has no natural prevalence.
    """
    most_per_class: Count | None = None
    """Draw at most this many images of a class, before the split."""


class PrepareSettings(Section):
    size: Size | None = None
    """Side of the stored and embedded image. By default `train.size`, and never less."""
    precision: Precision = "auto"
    """The precision of the embedding network. `auto` is bfloat16 where the hardware has it."""
    crop: Literal["lungs", "none"] = "lungs"
    """Keep the rectangle around both lungs, or the whole image."""
    remove_markers: bool = False
    """Fill in burnt-in text outside the lungs."""
    normalise: bool = False
    """Stretch each image's grey levels to the full range."""
    clahe: bool = False
    """Equalise contrast locally."""
    embed: Literal["prepared", "whole"] = "prepared"
    """Embed the image as prepared, or whole and untouched as the VarPEDIS paper does."""
    duplicates: Literal["similar", "identical"] = "similar"
    """Find copies that were cropped, scaled or windowed too, or only those with equal pixels."""

    @property
    def pixel_settings(self) -> dict[str, Any]:
        """The settings that decide what a network sees."""
        return self.model_dump(exclude={"precision", "embed", "duplicates"})


class SelectSettings(Section):
    method: Annotated[Method, BeforeValidator(lambda name: re.sub("[-_]", "", str(name)))] = "all"
    """`all` keeps every training image. The others keep up to a fixed number of each class."""
    threshold: float = Field(default=0.7, ge=-1, lt=1)
    """θ: discard images whose similarity to their class's prototype is not above this."""
    quantile: float | None = Field(default=None, ge=0, lt=1)
    """In place of `threshold`: discard this share of each class, the least similar."""
    buckets: Count = 5
    """K: the number of similarity buckets in a class."""
    min_bucket: Count = 200
    """N: a bucket widens until it holds this many images."""
    per_bucket: Count = 200
    """N1: images drawn from each bucket."""
    keep_all_up_to: int = Field(default=500, ge=0)
    """A class with no more training images than this keeps them all."""
    budget: Count | None = None
    """The images to keep of each class, in place of `min_bucket`, `per_bucket` and
    `keep_all_up_to`.
    """
    centroids: int = Field(default=1, ge=1, le=1000)
    """Prototypes in a class, by k-means. An image is compared with its nearest."""
    prototype: Literal["centroid", "densest"] = "centroid"
    """The mean of a class or cluster, or its image with the closest neighbours."""
    similarity: Literal["cosine", "correlation", "euclidean", "manhattan"] = "cosine"
    """How the similarity between an image and a prototype is measured."""
    redraw: bool = False
    """For `varpedis` and `random`: draw a new selection in every epoch."""

    @model_validator(mode="after")
    def _check_redraw(self) -> Self:
        if self.redraw and self.method not in ("varpedis", "random"):
            raise ValueError("redraw needs a method that draws at random: varpedis or random")
        return self

    @property
    def per_class(self) -> int:
        return self.budget or self.buckets * self.per_bucket

    @property
    def keep_all_limit(self) -> int:
        """A class with no more images than this keeps them all, whatever the threshold."""
        return 0 if self.budget else self.keep_all_up_to


class SplitSettings(Section):
    kind: Literal["folds", "given", "source", "time", "site", "rest", "all"] = "folds"
    """Which images are the test set.

    `folds` cross-validates. `given` uses the sources' own test set. `source` holds out whole
    sources. `time` tests on the later images. `site` holds out each hospital in turn. `rest` tests
    on the patients that a search did not use. `all` has no test set, for a final model. If a table
    has a `split` column, the default is `given`.
    """
    test: Names = ()
    """For `kind: source`: the sources to hold out. For `kind: site`: the sites to hold out in
    turn, by default all that have 10 patients.
    """
    test_from: Annotated[date, BeforeValidator(_read_date)] | None = None
    """For `kind: time`: the first day of the test period, such as `2019-01-01`."""
    folds: int = Field(default=5, ge=2, le=100)
    """The number of folds."""
    repeats: int = Field(default=1, ge=1, le=100)
    """Each repeat draws new folds, a new validation part and new seeds."""
    val: float = Field(default=0.125, gt=0, le=0.5)
    """The share of each training fold that is kept for validation."""
    train_share: Share | None = None
    """Train and validate on only this share of the patients outside the test set."""
    seed: int = Field(default=0, ge=0)
    """Seeds the splits, the selection and the training."""
    protocol: Literal["patient", "paper"] = "patient"
    """`paper` selects first and then splits by image, which leaks. Only to compare with it."""
    searched: Names = ()
    """The patients on whom `cxr-ray tune` chose these settings. They are never tested on."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind != "site" and (self.kind == "source") != bool(self.test):
            raise ValueError("to hold sources out, give both `kind: source` and `test: [NAME]`")
        if (self.kind == "time") != bool(self.test_from):
            raise ValueError("to split by time, give both `kind: time` and `test_from: DATE`")
        if self.protocol == "paper" and self.train_share:
            raise ValueError("protocol: paper splits by image, so it has no share of patients")
        if self.kind == "rest" and not self.searched:
            raise ValueError("kind: rest needs `searched`, which the best.yaml of a search has")
        if self.protocol == "paper" and self.searched:
            raise ValueError("protocol: paper would test on the patients that a search saw")
        if self.protocol == "paper" and self.kind != "folds":
            raise ValueError("protocol: paper needs kind: folds")
        return self

    @property
    def is_given(self) -> bool:
        """Whether the assignment to training and test is fixed in advance."""
        return self.kind in ("given", "source", "time")

    @property
    def folds_per_repeat(self) -> int:
        return {"folds": self.folds, "site": len(self.test)}.get(self.kind, 1)


class TrainSettings(Section):
    recipe: Literal["fast", "probe", "varpedis", "covscreen"] = "fast"
    """`fast` fine-tunes the network. `probe` leaves it frozen and fits a linear classifier, which
    takes no epochs. The other two are the papers' recipes.
    """
    size: Size = 224
    """Side of the images that the network sees. An earlier model or DINOv2 brings its own."""
    epochs: Count | None = None
    """The maximum number of epochs in a phase. By default, the recipe's."""
    learning_rate: float | None = Field(default=None, gt=0)
    """By default, the recipe's.

    A recipe trains in one or more phases. This replaces the learning rate of the last phase, and
    of any earlier one that has the same rate in the recipe.
    """
    batch_size: int | None = Field(default=None, ge=2)
    """Images in each training step. By default, the recipe's."""
    frozen_stages: int | None = Field(default=None, ge=0, le=3)
    """Leave the stem and this many stages as pretrained. By default, the recipe's."""
    grow_from: float | None = Field(default=None, gt=0, le=1)
    """Images grow from this share of `size` to all of it. By default, the recipe's."""
    with_probe: bool | None = None
    """Average the fine-tuned network with a probe. By default, `fast` does in a small study."""
    share_frozen_stages: bool | None = None
    """Compute DenseNet's frozen stages once for all the runs, for up to four views of each image.
    By default, a small study does at a size of up to 256. It applies only to `fast`, from
    pretrained weights, with `frozen_stages` above 0 and with `grow_from: 1`.
    """
    loss: str | None = Field(default=None, pattern=rf"^(focal|asymmetric|{NAME_PATTERN})$")
    """For a multi-label task: `focal`, `asymmetric`, or your own as `module:name`. By default,
    cross-entropy.
    """
    augmentation: str | None = Field(default=None, pattern=rf"^{NAME_PATTERN}$")
    """Your own augmentation as `module:name`, in place of the recipe's."""
    class_weights: bool | None = None
    """Weight each class by the inverse of its size. By default, as the recipe does."""
    class_constants: dict[str, Annotated[float, Field(gt=0)]] = {}
    """A further factor on the weight of a class, as `{COVID-19: 2}`."""
    source_weights: bool = False
    """Weight images so that their source says nothing about their label."""
    seeds: int = Field(default=1, ge=1, le=100)
    """The number of trainings on each fold, each with its own seed."""
    precision: Precision = "auto"
    """`auto` is bfloat16 where the hardware has it."""


class ResourceSettings(Section):
    cpus: int | None = Field(default=None, ge=1)
    """CPUs for each worker of a run. By default, as many as finish the study soonest."""
    gpus: float | None = Field(default=None, ge=0, le=1)
    """GPUs for each worker, such as 0.5. By default, runs share a GPU if that is faster."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`auto` takes a GPU that PyTorch calls `cuda`, or else the CPUs. `mps` is Apple's GPU."""
    workers: int = Field(default=1, ge=1, le=1024)
    """Workers that share each batch of one run, through Ray Train."""
    runs_at_once: int | None = Field(default=None, ge=1)
    """The maximum number of runs that train at once. By default, as many as fit."""
    compile: bool = False
    """Compile DenseNet on a GPU. It takes minutes in each worker, for each image size."""
    wait_minutes: float = Field(default=30, gt=0)
    """Give up when the cluster has had no room for this long."""


class EvaluationSettings(Section):
    sensitivity: ShareByClass | None = None
    """Choose each threshold on the validation data so as to find this share of the positives.

    This and the next three take one number, or one for each class as `{Effusion: 0.95}`.
    """
    specificity: ShareByClass | None = None
    """Choose each threshold so as to clear this share of the negatives."""
    threshold: NumberByClass | None = None
    """A threshold that is fixed in advance, such as a vendor's own."""
    prevalence: ShareByClass | None = None
    """Also give PPV and NPV for a population in which this share has the finding."""
    unit: Literal["image", "exam", "patient"] = "image"
    """What counts as one case. An exam or a patient gets the mean of its images' scores."""

    @model_validator(mode="after")
    def _check_one_rule_for_a_class(self) -> Self:
        rules = list(self.threshold_rules.values())
        names = [name for rule in rules if isinstance(rule, dict) for name in rule]
        has_rule_for_all = any(not isinstance(rule, dict) for rule in rules)
        if len(set(names)) < len(names) or (has_rule_for_all and len(rules) > 1):
            raise ValueError(
                "give a class only one of sensitivity, specificity and threshold. To drop one on "
                "the command line, write `--set evaluation.sensitivity=null`"
            )
        return self

    @property
    def threshold_rules(self) -> dict[str, Any]:
        """Those of the three settings that decide a threshold which are set."""
        return self.model_dump(include=set(THRESHOLD_SETTINGS), exclude_none=True)

    def value(self, setting: str, class_name: str) -> float | None:
        given = getattr(self, setting)
        return given.get(class_name) if isinstance(given, dict) else given


class AuditSettings(Section):
    enabled: bool = True
    """Test each class for shortcuts, subgroups and calibration."""


class ReportSettings(Section):
    images: bool = True
    """Write `cases.html`, which shows patients' images and ids. `report.html` never has any."""


class TrackingSettings(Section):
    mlflow: str | None = Field(default=None, min_length=1)
    """The address of an MLflow server that gets the settings, the metrics and the report."""
    experiment: str = Field(default="cxr-ray", min_length=1)
    """The MLflow experiment. It is created if it does not exist."""


class TuneSettings(Section):
    space: dict[str, Any] = Field(min_length=1)
    """For each setting, such as `select.buckets`, a list of choices or `{low: …, high: …}`."""
    search: Literal["optuna", "random", "grid"] = "optuna"
    """`optuna` learns from the trials so far."""
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS)
    """The maximum number of trials. By default a whole grid, or 50 unless `minutes` is set."""
    minutes: float | None = Field(default=None, gt=0)
    """Start no trial after this much searching. Finalists and the final score come on top."""
    probe: bool | None = None
    """Try settings with a linear probe. By default, unless the space has a `train` setting."""
    finalists: int = Field(default=3, ge=0)
    """The number of best linear-probe trials that are then fine-tuned. 0 skips fine-tuning."""
    halving: bool = True
    """Stop the fine-tuning trials that fall behind (ASHA)."""
    objective: Literal["auroc", "worst_subgroup"] = "auroc"
    """Validation AUROC within each site: over all images, or in the worst subgroup."""
    image_cost: float = Field(default=0, ge=0)
    """This number times the share of training images kept is subtracted from the objective."""
    holdout: float = Field(default=0.25, gt=0, le=0.75)
    """The share of the patients that is set aside before the search."""


class Study(Section):
    description: str = ""
    """Shown in the summary, the report and the model card."""
    sources: dict[Annotated[str, AfterValidator(_check_source_name)], SourceSettings] = Field(
        min_length=1
    )
    """The images, by a name of your choice."""
    patient_ids: Literal["shared", "separate"] | None = None
    """Whether equal ids in two of your own sources are one person.

    By default they are. If a held-out source, or the data of an earlier model, has ids in common
    with another source, the study stops until you set this.
    """
    earlier_models_saw_other_patients: bool = False
    """Your assurance that a model with no record of its training saw none of these patients."""
    task: TaskSettings = TaskSettings()
    prepare: PrepareSettings = PrepareSettings()
    network: NetworkSettings = NetworkSettings()
    embedder: NetworkSettings | None = None
    """Another network for the embeddings, with the same two settings as `network`."""
    select: SelectSettings = SelectSettings()
    split: SplitSettings = SplitSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    audit: AuditSettings = AuditSettings()
    report: ReportSettings = ReportSettings()
    tracking: TrackingSettings = TrackingSettings()
    resources: ResourceSettings = ResourceSettings()
    tune: TuneSettings | None = None
    store: str = Field(default_factory=cache_home, min_length=1)
    """Where studies share pixels and embeddings.

    By default `cxr-ray` in `$XDG_CACHE_HOME`, or else in `~/.cache`.
    """

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.stored_size < self.train.size:
            raise ValueError(
                f"prepare.size ({self.stored_size}) is less than train.size ({self.train.size}); "
                "raise it too"
            )
        return self

    @model_validator(mode="after")
    def _check_held_out_sources(self) -> Self:
        if self.split.kind == "source" and not set(self.split.test) < set(self.sources):
            raise ValueError(
                f"split.test must name some of the sources ({', '.join(self.sources)}), and leave "
                "one to train on"
            )
        return self

    @model_validator(mode="after")
    def _check_redraw(self) -> Self:
        if self.select.redraw and self.split.protocol == "paper":
            raise ValueError("select.redraw would train on test images under split.protocol: paper")
        if self.select.redraw and self.train.recipe == "probe":
            raise ValueError("select.redraw needs epochs, which train.recipe: probe does not have")
        return self

    @model_validator(mode="after")
    def _check_threshold_rules(self) -> Self:
        if self.task.kind == "multiclass" and self.evaluation.threshold_rules:
            raise ValueError(
                "a multiclass task predicts the likeliest class, and has no threshold to choose. "
                "For an operating point, set task.kind: multilabel"
            )
        return self

    @model_validator(mode="after")
    def _check_loss_and_augmentation(self) -> Self:
        if self.train.loss and self.task.kind == "multiclass":
            raise ValueError("train.loss needs task.kind: multilabel")
        if (self.train.loss or self.train.augmentation) and self.train.recipe == "probe":
            raise ValueError("train.recipe: probe takes no train.loss and no train.augmentation")
        return self

    @model_validator(mode="after")
    def _check_site_split(self) -> Self:
        if self.split.kind == "site" and self.split.searched:
            raise ValueError(
                "split.kind: site cannot test settings that a search chose on those same sites. "
                "Search with one site held out as a source, or with split.kind: time"
            )
        return self

    @property
    def stored_size(self) -> int:
        return self.prepare.size or self.train.size

    @property
    def classes(self) -> tuple[str, ...]:
        assert self.task.classes, "the classes are settled when the sources are read"
        return self.task.classes

    @property
    def own_code(self) -> dict[str, str]:
        """The user's own parts that training needs, by their settings."""
        names = {
            "network.architecture": self.network.architecture,
            "embedder.architecture": self.embedder.architecture if self.embedder else None,
            "train.loss": self.train.loss,
            "train.augmentation": self.train.augmentation,
        }
        return {setting: str(name) for setting, name in names.items() if is_own_code(name)}

    @property
    def run_count(self) -> int:
        return self.split.repeats * self.split.folds_per_repeat * self.train.seeds

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.train.recipe].adjusted(**self.train.model_dump(include=RECIPE_SETTINGS))

    @property
    def has_probe(self) -> bool:
        return self.train.recipe == "probe" or bool(self.train.with_probe)

    @property
    def shared_stages(self) -> int:
        """How many stages are computed once for all the runs. The last stage always trains."""
        if not self.train.share_frozen_stages:
            return 0
        return 1 if self.network.architecture == "tiny" else self.train.frozen_stages or 0

    def flattened(self) -> dict[str, Any]:
        """Every value under its dotted name, such as `train.epochs`."""
        return _flatten(self.model_dump(mode="json"))


def _flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + key
        flat |= _flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def all_settings(source: str = "NAME") -> dict[tuple[str, ...], FieldInfo]:
    """Each section and then its settings, by key path. A source's are under the name `source`."""
    fields: dict[tuple[str, ...], FieldInfo] = {}
    for name, field in Study.model_fields.items():
        fields[name,] = field
        prefix = (name, source) if name == "sources" else (name,)
        for section in (field.annotation, *get_args(field.annotation)):
            if section in Section.__subclasses__():
                fields |= {(*prefix, key): inner for key, inner in section.model_fields.items()}
    return fields
