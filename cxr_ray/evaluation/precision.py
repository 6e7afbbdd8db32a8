"""How wide the intervals will be, from the counts of test patients alone."""

import math

ASSUMED_AUROC = 0.8
ASSUMED_SENSITIVITY = 0.9
Z = 1.96  # for a 95% interval


def auroc_half_width(positives: int, negatives: int) -> float | None:
    """By the formula of Hanley and McNeil (1982). None if there will be no AUROC."""
    if not (positives and negatives):
        return None
    area = ASSUMED_AUROC
    variance = area * (1 - area)
    variance += (positives - 1) * (area / (2 - area) - area**2)
    variance += (negatives - 1) * (2 * area**2 / (1 + area) - area**2)
    return Z * math.sqrt(variance / (positives * negatives))


def sensitivity_half_width(positives: int) -> float | None:
    """Half the width of Wilson's interval."""
    if not positives:
        return None
    spread = positives * ASSUMED_SENSITIVITY * (1 - ASSUMED_SENSITIVITY) + Z**2 / 4
    return Z * math.sqrt(spread) / (positives + Z**2)
