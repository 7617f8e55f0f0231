"""The XML of ASSIN and of the RTE challenges: <pair entailment="..."><t/><h/></pair>."""

import io
from collections.abc import Iterator
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from nlitune.data.corpora.keyed import keyed_rows
from nlitune.data.corpora.reading import Reading, Row
from nlitune.errors import NlituneError


def read_xml(text: io.TextIOWrapper, reading: Reading) -> Iterator[Row]:
    """A row for each <pair>. Its attributes and child elements are the columns."""
    reading.format = "xml"
    return keyed_rows(_records(text, reading), reading)


def _records(text: io.TextIOWrapper, reading: Reading) -> Iterator[tuple[int, dict[str, str]]]:
    parser = _Parser()
    pairs = _Pairs(parser)
    parser.setContentHandler(pairs)
    try:
        chunk = text.read(2**16).lstrip()
        while chunk:
            parser.feed(chunk)
            yield from pairs.finished
            pairs.finished.clear()
            chunk = text.read(2**16)
        parser.close()
        yield from pairs.finished
    except SAXParseException as error:
        hint = "" if chunk else " The file looks truncated."
        problem = f"not valid XML ({error.getMessage()}).{hint}"
        raise reading.error(error.getLineNumber() or 1, problem) from None
    except DefusedXmlException:
        problem = "the file declares XML entities, which are never expanded. Write them out."
        raise reading.error(parser.getLineNumber(), problem) from None
    if not pairs.line:
        raise NlituneError(f"{reading.file} is XML with no <pair> elements.")


class _Parser(DefusedExpatParser):
    def defused_external_entity_ref_handler(self, *reference: object) -> int:
        """RTE's files name a DTD. It is not fetched, and nothing in it is needed."""
        return 1


class _Pairs(ContentHandler):
    def __init__(self, parser: _Parser) -> None:
        super().__init__()
        self.finished: list[tuple[int, dict[str, str]]] = []
        self.line = 0  # where the latest pair starts
        self._parser = parser
        self._fields: dict[str, str] = {}
        self._depth = 0  # 1 in a pair, 2 in its children
        self._text: list[str] = []

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        if self._depth:
            self._depth += 1
            if self._depth == 2:
                self._text = []
        elif name.rpartition(":")[2].lower() == "pair":
            self._depth, self.line, self._fields = 1, self._parser.getLineNumber(), dict(attrs)

    def characters(self, content: str) -> None:
        if self._depth > 1:
            self._text.append(content)

    def skippedEntity(self, name: str) -> None:
        raise SAXParseException(f"the entity &{name}; is never expanded", None, self._parser)

    def endElement(self, name: str) -> None:
        if self._depth == 2:
            self._fields[name.rpartition(":")[2]] = "".join(self._text)
        elif self._depth == 1:
            if "value" in self._fields:  # the first RTE challenge's name for the label
                self._fields.setdefault("entailment", self._fields["value"])
            self.finished.append((self.line, self._fields))
        self._depth = max(self._depth - 1, 0)
