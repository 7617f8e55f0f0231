"""An inspected corpus or vector file, as lines and tables for a terminal."""

import json
from typing import Any

from nlitune.cli.console import out, print_table
from nlitune.phrases import printable


def print_inspection(report: dict[str, Any], dataset: str) -> None:
    """Print what `data.inspection` found. `dataset` heads the suggested substitutions."""
    facts = _corpus_facts(report) if "pairs" in report else _vector_facts(report)
    if coverage := report.get("coverage"):
        shares = f"{coverage['tokens']:.1%} of tokens, {coverage['words']:.1%} of distinct words"
        facts |= {"coverage": shares, "mean length": f"{coverage['mean_length']:.3g}"}
    for name, fact in facts.items():
        out.print(f"{name:<12} {printable(fact)}")
    if splits := report.get("splits"):
        out.print()
        print_table(
            ["split", "pairs", *report["labels"], "file"],
            [[name, s["pairs"], *s["labels"].values(), s["file"]] for name, s in splits.items()],
        )
    if leaks := report.get("leaks"):
        out.print()
        headings = ["leaks from", "into", "same", "swapped", "the first"]
        print_table(headings, [list(leak.values()) for leak in leaks])
    if coverage and coverage["missing"]:
        _show_missing(coverage, dataset)


def _corpus_facts(report: dict[str, Any]) -> dict[str, str]:
    first, tokens = report["first"], report["tokens"]
    facts = {
        "format": ", ".join(filter(None, [report["format"], report["encoding"]])),
        "columns": ", ".join(f"{role} = {name}" for role, name in report["columns"].items()),
        "pairs": f"{report['pairs']:,} ({report['skipped']:,} more skipped)",
        "labels": ", ".join(f"{name}: {count:,}" for name, count in report["labels"].items()),
        "vocabulary": f'{report["vocabulary"]:,} words, by the rule "{report["text"]}"',
    }
    for side, size in report["lengths"].items():
        facts[side] = f"{size['min']} to {size['max']} words, {size['mean']:.1f} on average"
    facts["first pair"] = f"{first['premise']} / {first['hypothesis']} / {first['label']}"
    facts["its words"] = " / ".join(" ".join(words) for words in tokens.values())
    return facts | ({"leaks": "none"} if report.get("leaks") == [] else {})


def _vector_facts(report: dict[str, Any]) -> dict[str, str]:
    facts = {
        "format": report["format"],
        "words": f"{report['words']:,}",
        "dimension": str(report["dimension"]),
    }
    if first := report.get("first"):
        numbers = [*map(str, first["vector"][:5]), *["..."][: len(first["vector"]) > 5]]
        facts["mean length"] = f"{report['mean_length']:.3g}"
        facts["first row"] = " ".join([first["word"], *numbers])
    return facts


def _show_missing(coverage: dict[str, Any], dataset: str) -> None:
    out.print(
        "\nThe commonest words with no vector, and their counts. The replacements are guesses from "
        f"spelling:\ncheck them, then copy the table to nlitune.toml.\n\n"
        f"[datasets.{dataset}.substitutions]"
    )
    for word, count in coverage["missing"].items():
        guess = coverage["substitutions"].get(word, "")
        line = " = ".join(json.dumps(each, ensure_ascii=False) for each in (word, guess))
        out.print(printable(f"{'' if guess else '# '}{line}  # {count:,}"))
