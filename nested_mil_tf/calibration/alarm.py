"""The alarm that rings when spot checks show a promise to be broken.

It is a sequential test by betting (a test martingale). A stake of 1 is split among bets that the
answers are less often right than promised. Each bet names the size of the fall, and the spot check
at which it began. While the promise holds, no bet is expected to gain. So by Ville's inequality,
the chance that the stake ever grows twentyfold is at most a twentieth, however often it is looked
at.
"""

import numpy as np

_FALSE_ALARM_RATE = 0.05
# The falls in the share of right answers that are bet on. The last soon finds a larger one too.
_FALLS = np.array([0.02, 0.03, 0.05, 0.1])
# A model may never have kept its promise, so this much is bet from its first spot check on.
_OPENING_STAKE = 0.3
# Half of the rest is in play after so many spot checks. Some is always kept for a later fall.
_HALF_LIFE = 1000


def first_alarm(right: np.ndarray, promised: np.ndarray) -> int | None:
    """Returns the position of the spot check at which the alarm first rings, if it does.

    Both arrays are [spot checks], in the order of time. `right` is 1 or 0, or the mean of a group
    of cases. `promised` is the share that should be right, strictly between 0 and 1.
    """
    reserve = 1.0
    bets = np.zeros(len(_FALLS))
    for position, (outcome, share) in enumerate(zip(right, promised, strict=True)):
        next_reserve = (1 - _OPENING_STAKE) * _HALF_LIFE / (_HALF_LIFE + position + 1)
        bets += (reserve - next_reserve) / len(_FALLS)
        reserve = next_reserve
        # A bet is paid the likelihood ratio of its fallen share to the promised one.
        fallen = np.maximum(share - _FALLS, share / 2)
        bets *= outcome * fallen / share + (1 - outcome) * (1 - fallen) / (1 - share)
        if reserve + bets.sum() >= 1 / _FALSE_ALARM_RATE:
            return position
    return None
