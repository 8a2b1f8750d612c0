"""The harness: plans trials, measures them from outside, and reports on the records."""

import sys

from oombench.released import Forwarder

__version__ = "0.2.0"
sys.meta_path.insert(0, Forwarder())
