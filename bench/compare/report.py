"""Writes what has been measured: `ratios.json`, `results.md`, and a plot of each row."""

import json
from collections.abc import Iterator
from pathlib import Path

from cluster import CAUCE
from matplotlib.figure import Figure as Plot

from . import jetstream, kafka, machine, settings
from .process import PROGRAMS, output_of
from .results import Figure, Plan, Row, rounded

OURS, THEIRS = "#0b6e99", "#9aa5ad"


def forget(folder: Path, names: list[str]) -> None:
    """Removes these rows' ratios and plots. Those of other rows stay, so that one can be measured again alone."""
    write_ratios(folder, {name: ratio for name, ratio in read_ratios(folder).items() if name not in names})
    for name in names:
        (folder / f"{name}.png").unlink(missing_ok=True)


def read_ratios(folder: Path) -> dict[str, float]:
    path = folder / "ratios.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def write_ratios(folder: Path, ratios: dict[str, float]) -> None:
    (folder / "ratios.json").write_text(json.dumps(ratios, indent=2) + "\n")


def write(folder: Path, plan: Plan, rows: dict[str, Row]) -> None:
    write_ratios(folder, read_ratios(folder) | {name: row.ratio for name, row in rows.items()})
    (folder / "results.md").write_text("\n".join(lines(plan, rows)) + "\n")
    for name, row in rows.items():
        plot(row.figures).savefig(folder / f"{name}.png", dpi=120)


def verdicts(row: Row) -> list[str]:
    return [f"{'Met' if goal.is_met else 'Missed'}: {goal.text}." for goal in row.goals]


def lines(plan: Plan, rows: dict[str, Row]) -> Iterator[str]:
    yield "# Cauce and its peers\n"
    yield f"{machine.describe()}.\n\n{', '.join(versions())}.\n"
    yield f"Each figure is the median of {plan.runs} runs at scale {plan.scale:g}, with the least and the greatest.\n"
    yield "| Row | Figure | Contender | Median | Spread |\n|---|---|---|---:|---:|"
    for name, row in rows.items():
        for figure in row.figures:
            for contender, runs in figure.runs.items():
                middle, spread = rounded(figure.of(contender)), f"{rounded(min(runs))} to {rounded(max(runs))}"
                yield f"| `{name}` | {figure.title}, {figure.unit} | {contender} | {middle} | {spread} |"
    yield "\n| Row | Ratio | Goals |\n|---|---:|---|"
    for name, row in rows.items():
        yield f"| `{name}` | {row.ratio:.2f} | {' '.join(verdicts(row))} |"
    if plan.failures:
        yield f"\nThese failed, and are left out: {'; '.join(plan.failures)}."
    if plan.lukewarm:
        yield f"\nThese were still compiling when their warm-up had to end: {'; '.join(plan.lukewarm)}."
    yield f"\n## Settings\n\n```python\n{Path(settings.__file__).read_text()}```"


def versions() -> list[str]:
    kafka_version = next(PROGRAMS.glob("jars/kafka-streams-*.jar")).stem.rpartition("-")[2]
    programs = (CAUCE, jetstream.SERVER, kafka.JAVA)
    return [f"Kafka {kafka_version}", *(output_of(program, "--version").partition("\n")[0] for program in programs)]


def plot(figures: list[Figure]) -> Plot:
    heights = [len(figure.runs) + 2 for figure in figures]
    page = Plot(figsize=(9, 0.35 * sum(heights)), layout="constrained")
    for axes, figure in zip(page.subplots(len(figures), squeeze=False, height_ratios=heights).flat, figures):
        names, middles = list(figure.runs), list(map(figure.of, figure.runs))
        spreads = [(middle - min(runs), max(runs) - middle) for middle, runs in zip(middles, figure.runs.values())]
        colours = [OURS if name.startswith("Cauce") else THEIRS for name in names]
        bars = axes.barh(names, middles, xerr=list(zip(*spreads)), color=colours)
        axes.bar_label(bars, list(map(rounded, middles)), padding=4)
        better = "more" if figure.more_is_better else "less"
        axes.set_title(f"{figure.title}, {figure.unit} ({better} is better)", loc="left")
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    return page
