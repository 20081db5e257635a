"""How well the device's times, by CUPTI or by events, agree with the host's clock and with each other."""

from timing.support.units import MS

CLOCK_SLACK_NS = 30_000
CLOCK_SLACK_MS = CLOCK_SLACK_NS / MS
