"""Gathering what a run folder knows about its models, for their model card."""

from cxr_ray.catalog.listing import used_images
from cxr_ray.cohort.splits import folds_from_arrow
from cxr_ray.errors import InputError
from cxr_ray.finished.models import TrainedModels
from cxr_ray.finished.study import FinishedStudy
from cxr_ray.report.methods import describe_design, training_methods
from cxr_ray.report.model_card import StudyEvidence, render_model_card
from cxr_ray.report.notes import data_notes, split_notes
from cxr_ray.report.verdict import make_verdict, warn_of_seen_sets, warn_of_split_by_image
from cxr_ray.stages.catalog import make_cohort
from cxr_ray.storage.tables import from_parquet
from cxr_ray.study.layout import SPLITS


def model_card(models: TrainedModels) -> str:
    evidence = _gather_evidence(models.origin) if models.origin else None
    return render_model_card(models.metadata, models.thresholds, models.read_cautions(), evidence)


def _gather_evidence(finished: FinishedStudy) -> StudyEvidence:
    study = finished.study
    evaluation = finished.evaluation()
    metrics, audit = evaluation.metrics, evaluation.audit
    if metrics is None:
        raise InputError(f"{finished.files.path} lacks its metrics; `cxr-ray run` finishes it")
    images = finished.images()
    cohort = make_cohort(study, images)
    folds = folds_from_arrow(from_parquet(finished.read("select", SPLITS)), len(cohort))
    notes = [
        describe_design(study, images),
        *split_notes(study, cohort, folds),
        *data_notes(study, images),
    ]
    methods = training_methods(study, images, finished.runs)
    used = used_images(images)
    verdict = warn_of_split_by_image(make_verdict(metrics, audit), study, used)
    if not metrics.empty:
        verdict = warn_of_seen_sets(verdict, study, used)
    return StudyEvidence(study, images, verdict, notes, methods, metrics, audit)
