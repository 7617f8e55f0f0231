"""The XML of ASSIN and of the RTE challenges: <pair entailment="..."><t/><h/></pair>."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import XMLParser

from nlitune.data.corpora.columns import PairReading
from nlitune.data.corpora.records import record_rows
from nlitune.data.tables.headers import Row
from nlitune.errors import NlituneError


def read_xml(text: io.TextIOWrapper, reading: PairReading) -> Iterator[Row]:
    """A row for each <pair>. Its attributes and child elements are the columns."""
    pairs: list[tuple[int, Element]] = []

    def new_element(tag: str, attributes: dict[str, str]) -> Element:
        element = Element(tag.rpartition("}")[2], attributes)
        if element.tag.lower() == "pair":
            pairs.append((parser.parser.CurrentLineNumber, element))
        return element

    reading.format, hint = "xml", ""
    parser = XMLParser(target=TreeBuilder(new_element))
    try:
        parser.feed(text.read().lstrip())
        hint = " The file looks truncated."
        parser.close()
    except ParseError as error:
        cause = str(error).rpartition(": line")[0]
        raise reading.error(error.position[0], f"not valid XML ({cause}).{hint}") from None
    except DefusedXmlException:
        problem = "the file declares XML entities, which are never expanded. Write them out."
        raise reading.error(parser.parser.CurrentLineNumber, problem) from None
    if not pairs:
        raise NlituneError(f"{reading.file} is XML with no <pair> elements.")
    return record_rows(((line, _fields(pair)) for line, pair in pairs), reading)


def _fields(pair: Element) -> dict[str, str]:
    fields = pair.attrib | {child.tag: "".join(child.itertext()) for child in pair}
    if "value" in fields:  # the first RTE challenge's name for the label
        fields.setdefault("entailment", fields["value"])
    return fields
