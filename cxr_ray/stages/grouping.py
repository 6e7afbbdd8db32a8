"""Copies of one picture: one stays, and their patients become one group."""

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import merged
from cxr_ray.cohort.groups import join_groups
from cxr_ray.stages.survey import given_roles

DUPLICATE = "duplicate"
ACROSS_ROLES = "shares a duplicate with a patient in another role"


def group_duplicates(images: pd.DataFrame, pictures: pd.Series, given: bool) -> pd.DataFrame:
    """`pictures` names the content of each image that could be read."""
    images = images.assign(duplicate_of=pd.Series(None, index=images.index, dtype=object))
    # A given test set stays whole: it is the other roles that give way.
    rank = pd.Series(given_roles(images) if given else 0, index=images.index)
    copies = pictures[pictures.notna() & pictures.duplicated(keep=False)]
    known = images["findings"].to_numpy(copy=True)
    pairs = []
    for rows in copies.groupby(copies).groups.values():
        kept = rank[rows].idxmax()
        known[kept] = merged(known[rows])
        pairs += [(kept, other) for other in rows if other != kept]
    pairs_P2 = np.array(pairs, dtype=int).reshape(-1, 2)
    images["findings"] = known
    images["group"] = join_groups(images["group"].to_numpy(), pairs_P2)
    images.loc[pairs_P2[:, 1], "duplicate_of"] = images["image_id"].to_numpy()[pairs_P2[:, 0]]
    images.loc[pairs_P2[:, 1], "excluded"] = DUPLICATE

    usable = images["excluded"].isna()
    outranked = rank < rank.where(usable).groupby(images["group"]).transform("max")
    images.loc[usable & outranked, "excluded"] = ACROSS_ROLES
    return images
