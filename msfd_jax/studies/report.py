"""The tables, figures and page that say what a study has found so far."""

import base64
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from msfd_jax import files
from msfd_jax.analysis.drawing import font_families, save_figure
from msfd_jax.analysis.report import template
from msfd_jax.config import flatten
from msfd_jax.errors import InputError
from msfd_jax.studies import figures, tables
from msfd_jax.studies.design import Run, Study
from msfd_jax.studies.embedding import embed
from msfd_jax.studies.tables import Results, Row

log = logging.getLogger(__name__)

OUTPUTS = ("results.csv", "results.md", "results.tex", "report.html", "figures")


def finished_runs(study: Study, workdir: Path) -> Iterator[Run]:
    for name, variant in itertools.product(study.sets, study.variants):
        for file in sorted((workdir / name / variant).glob("repeat*/results.json")):
            if (repeat := file.parent.name.removeprefix("repeat")).isdecimal():
                yield Run(name, variant, int(repeat))


def write_report(study: Study, workdir: Path) -> list[Row]:
    """Reports on every finished run in `workdir`, whichever command asked for it."""
    results = {
        run: files.read_json(run.folder(workdir) / "results.json") for run in finished_runs(study, workdir)
    }
    rows = tables.summarise(study, results)
    by_set = {name: chosen for name in study.sets if (chosen := [row for row in rows if row["set"] == name])}
    sections = []
    for name, chosen in by_set.items():
        ours = {run: found for run, found in results.items() if run.set == name}
        score = next(iter(tables.scores(next(iter(ours.values()))).values()))
        text = "".join([*score["per_class"], *study.variants, *study.embeddings])
        pictures = {}
        with matplotlib.rc_context({"font.family": font_families(text), "text.parse_math": False}):
            for kind, figure in _draw(study, workdir, ours, chosen, list(score["per_class"])):
                for suffix in ("pdf", "png"):
                    with files.staged(path := workdir / "figures" / f"{name}_{kind}.{suffix}") as draft:
                        save_figure(figure, draft, dpi=130)
                pictures[kind] = base64.b64encode(path.read_bytes()).decode()
        split = "test" if chosen[0]["split"] == "test" else "validation"
        sections.append((name, f"{score['count']:,} {split} images", map(tables.cells, chosen), pictures))

    if rows:
        files.write_csv(workdir / "results.csv", list(rows[0]), [list(row.values()) for row in rows])
    page = template("study.html").render(
        title=workdir.resolve().name, headings=tables.HEADINGS, sections=sections
    )
    texts = {
        "results.md": "\n".join(tables.markdown(*item) for item in by_set.items()),
        "results.tex": "\n".join(tables.latex(*item) for item in by_set.items()),
        "report.html": page,
    }
    for file_name, text in texts.items():
        with files.staged(workdir / file_name) as draft:
            draft.write_text(text, encoding="utf-8")
    return rows


def _draw(
    study: Study, workdir: Path, results: Results, rows: Sequence[Row], class_names: Sequence[str]
) -> Iterator[tuple[str, Figure]]:
    """The figures that one set's finished runs allow."""
    if compared := [row for row in rows if row["gain"] is not None]:
        yield "gains", figures.gains(compared, next(iter(study.variants)))

    if study.sweeps:
        by_variant = {row["row"]: row for row in rows if row["row"] in study.variants}
        used = {
            run.variant: flatten(files.read_json(run.folder(workdir) / "config.json")["config"])
            for run in results
        }
        curves = {
            key: {used[v][key]: by_variant[v] for v in used if flatten(study.variants[v]).keys() <= {key}}
            for key in study.sweeps
        }
        yield "sweeps", figures.sweeps(curves, by_variant.get(next(iter(study.variants))))

    if scored := [
        tables.scores(r)[r["shipped"]] for run, r in results.items() if run.variant == study.confusion
    ]:
        counts = [
            [sum(s["confusion"][a].get(b, 0) for s in scored) for b in class_names] for a in class_names
        ]
        yield "confusion", figures.confusion(np.array(counts), class_names)

    # All panels show the first repeat, and so the same images.
    firsts = {run.variant: run.folder(workdir) for run in results if run.repeat == 0}
    points = {}
    for title, (variant, stage) in study.embeddings.items():
        if variant in firsts:
            try:
                points[title], labels = _embedded(firsts[variant], stage)
            except InputError as error:
                log.warning("The t-SNE of %s is left out: %s", firsts[variant], error)
    if points:
        yield "tsne", figures.embeddings(points, labels, class_names)


def _embedded(folder: Path, stage: int | None) -> tuple[np.ndarray, np.ndarray]:
    """`embed`, kept beside the run."""
    if not (file := folder / f"tsne_{'pixels' if stage is None else stage}.json").exists():
        places, labels = embed(folder, stage)
        files.write_json(file, {"places": places.tolist(), "labels": labels.tolist()})
    stored = files.read_json(file)
    return np.array(stored["places"]), np.array(stored["labels"])
