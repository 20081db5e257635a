"""One colour for each phase, wherever it is drawn."""

PHASE_COLORS = {
    "submit": "#e69f00",
    "blocked": "#d1352b",
    "execute": "#1f6fb2",
    "wait": "#9ecae9",
    "readback": "#009e73",
    "upload": "#86cfa8",
    "render": "#b266a6",
    "other": "#9a9a9a",
}
BETWEEN_COLOR = "#dcdcdc"
MOVING_COLOR = "#7a4a21"
RANK_WAIT_COLOR = "#eedc9a"
"""The two parts of `communicate`, which only a run that communicates shows."""
