"""JUnit XML, for `verify` and `check`."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tlsreplay.report.terminal import safe


class JunitCase(NamedTuple):
    name: str
    tag: str | None = None  # "failure", "error" or "skipped", unless it passed
    type: str = ""
    message: str = ""
    lines: Sequence[str] = ()  # as they are printed, and so escaped already
    is_file: bool = False


def junit_xml(suite_name: str, classname: str, cases: Sequence[JunitCase]) -> bytes:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=suite_name, tests=str(len(cases)))
    for attribute, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
        suite.set(attribute, str(sum(case.tag == tag for case in cases)))
    for case in cases:
        element = SubElement(suite, "testcase", classname=classname, name=safe(case.name))
        if case.is_file:
            element.set("file", safe(case.name))
        text = "\n".join(case.lines)
        if case.tag:
            SubElement(element, case.tag, message=safe(case.message), type=case.type).text = text
        elif text:
            SubElement(element, "system-out").text = text
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
