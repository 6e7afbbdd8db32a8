"""Leaving out images by their pixels, where neither a table nor a header gives the view."""

import pandas as pd

from cxr_ray.catalog.views import FRONTAL, NO_FRONTAL_CHEST

# The lung locator does not know every kind of image, such as patches or segmented lungs. It judges
# only a source in which it finds at least this share of the images frontal.
MIN_SHARE_FRONTAL = 0.4


def exclude_other_views(images: pd.DataFrame, is_frontal: pd.Series) -> pd.DataFrame:
    """`is_frontal` is what the locator says, or null for an image that was not decoded."""
    is_usable = images["excluded"].isna() & is_frontal.notna()
    share_frontal = is_frontal[is_usable].astype(float).groupby(images["source"]).mean()
    is_judged = is_usable & (images["source"].map(share_frontal) >= MIN_SHARE_FRONTAL)
    is_other = is_judged & ~images["view"].isin(FRONTAL) & is_frontal.eq(False)
    return images.assign(excluded=images["excluded"].mask(is_other, NO_FRONTAL_CHEST))
