"""Which layer holds what at the peak of a training run. See docs/reference/python.md."""

from layermem import loggers
from layermem._diff import Diff, diff
from layermem._error import Error
from layermem._monitor import count, gauge, timer, window
from layermem._plan import Plan, advise, plan
from layermem._profile import Profile, profile
from layermem._region import region
from layermem._report import Report, load

__all__ = [
    "Diff",
    "Error",
    "Plan",
    "Profile",
    "Report",
    "advise",
    "count",
    "diff",
    "gauge",
    "load",
    "loggers",
    "plan",
    "profile",
    "region",
    "timer",
    "window",
]
__version__ = "0.1.0"
