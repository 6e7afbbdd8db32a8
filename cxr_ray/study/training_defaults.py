"""The settings under `train` whose defaults depend on the recipe and on the size of the study."""

from typing import Any

from cxr_ray.errors import InputError
from cxr_ray.recipes import FAST_FOR_SMALL_STUDIES, MAX_SIZE_TO_SHARE_BY_DEFAULT, default_recipe
from cxr_ray.study.network_settings import BUILT_IN_NETWORKS
from cxr_ray.study.settings import RECIPE_SETTINGS, Study


def settle_training(study: Study, image_count: int) -> dict[str, Any]:
    """The value of each such setting. Those that the recipe does not use are None or false."""
    train = study.train
    default = default_recipe(train.recipe, image_count, study.network.weights != "random")
    recipe = default.adjusted(**train.model_dump(include=RECIPE_SETTINGS))
    class_weights = recipe.class_weights if train.class_weights is None else train.class_weights
    if not recipe.phases:
        unused = {"with_probe": False, "share_frozen_stages": False}
        return dict.fromkeys(RECIPE_SETTINGS) | unused | {"class_weights": class_weights}

    workers = study.resources.workers
    if recipe.batch_size < 2 * workers:
        raise InputError(
            f"resources.workers: {workers} workers need a train.batch_size of at least "
            f"{2 * workers}, since they share each batch"
        )
    phase = recipe.phases[-1]
    can_share = (
        train.recipe == "fast"
        and study.network.architecture in BUILT_IN_NETWORKS
        and study.network.weights != "random"  # Each run would start from other weights.
        and phase.frozen_stages > 0
        and phase.first_scale == 1
        and not train.augmentation  # The stored views have the built-in one.
    )
    is_small_study = default is FAST_FOR_SMALL_STUDIES
    shares = train.share_frozen_stages
    if shares is None:
        shares = is_small_study and train.size <= MAX_SIZE_TO_SHARE_BY_DEFAULT
    return {
        "epochs": phase.epochs,
        "learning_rate": phase.learning_rate,
        "batch_size": recipe.batch_size,
        "frozen_stages": phase.frozen_stages,
        "grow_from": phase.first_scale,
        "with_probe": is_small_study if train.with_probe is None else train.with_probe,
        "share_frozen_stages": shares and can_share,
        "class_weights": class_weights,
    }
