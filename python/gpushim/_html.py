"""Findings and reports for notebooks. The colours suit light and dark themes."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from . import _tools
from ._records import Finding, Report

COLOURS = {"error": "#d33", "warning": "#d90", "note": "#39c"}
MAX_IMAGES = 200


def finding_html(finding: Finding) -> str:
    border = f"border-left: 4px solid {COLOURS.get(finding.severity, 'grey')}; padding-left: 0.6em"
    return f'<pre style="white-space: pre-wrap; {border}">{escape(str(finding))}</pre>'


def report_html(report: Report) -> str:
    overview = f'<pre style="white-space: pre-wrap">{escape(report.overview)}</pre>'
    return "".join([overview, *map(finding_html, report.findings), _images(report)])


def _images(report: Report) -> str:
    if not report.images:
        return ""
    refused_first = sorted(report.images, key=lambda image: image["refused"] is None)
    rows = [
        _row(
            "td",
            [
                image["file"],
                ", ".join(image["sass"] + image["ptx"]),
                ", ".join(f"{verdict} on {arch}" for arch, verdict in image["verdicts"].items()),
            ],
        )
        for image in refused_first[:MAX_IMAGES]
    ]
    table = f"<table>{_row('th', ['file', 'has', 'verdict'])}{''.join(rows)}</table>"
    return f"<details><summary>{len(rows)} of {len(report.images)} kernel images</summary>{table}</details>"


def _row(tag: str, cells: Iterable[str]) -> str:
    texts = (escape(_tools.printable(cell)) for cell in cells)
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts) + "</tr>"
