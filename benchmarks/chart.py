"""The README's chart."""

import pathlib

from matplotlib.figure import Figure

CHART = pathlib.Path(__file__).parents[1] / "docs" / "peers.png"
_OURS = ("sync", "stream")
_LABELS = dict.fromkeys(_OURS, "lakehouse") | {
    "textbook": "Spark Structured Streaming",
    "native": "a script with no guarantees",
    "dlt_merge": "dlt",
}


def draw(seconds_by_title):
    figure = Figure(figsize=(10, 1.9), layout="constrained")
    panels = figure.subplots(1, len(seconds_by_title), sharey=True)
    for panel, (title, seconds) in zip(panels, seconds_by_title.items(), strict=True):
        colours = ["#1f6feb" if name in _OURS else "#9aa4af" for name in seconds]
        bars = panel.barh([_LABELS[name] for name in seconds], list(seconds.values()), color=colours)
        panel.bar_label(bars, fmt="%.1f s", padding=3)
        panel.set_title(title, loc="left", fontsize=10)
        panel.set(xticks=[], xlim=(0, 1.2 * max(seconds.values())))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(CHART, dpi=110)
    print(f"  drew {CHART.name}")
