"""A model as a C array, and the header that says how to call it."""

import re
from collections.abc import Iterable

from policyport.schema import Manifest

_BYTES_PER_LINE = 16
_HEX = [f"0x{value:02x}," for value in range(256)]


def c_identifier(text: str) -> str:
    """Only this ever puts a name from a file or a user into C."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"policy_{name}".rstrip("_")


def c_source(stem: str, content: bytes) -> str:
    """It needs no header, so that no file name has to be spelled in C."""
    name = c_identifier(stem)
    starts = range(0, len(content), _BYTES_PER_LINE)
    rows = (
        "  " + " ".join(_HEX[byte] for byte in content[i : i + _BYTES_PER_LINE]) for i in starts
    )
    return "\n".join(
        [
            "/* Written by policyport. */",
            "#include <stdalign.h>",
            "",
            *_with_c_linkage(_declarations(name)),
            "",
            f"alignas(16) const unsigned char {name}_model[] = {{",
            *rows,
            "};",
            f"const unsigned int {name}_model_len = {len(content)};",
            "",
        ]
    )


def c_header(stem: str, manifest: Manifest, arena_size: int, ops: Iterable[str]) -> str:
    name = c_identifier(stem)
    prefix = name.upper()
    indices = [
        f"#define {prefix}_{direction}_{label} {index}"
        for direction, names in (("INPUT", manifest.inputs), ("OUTPUT", manifest.output_keys))
        for index, label in enumerate(_distinct([c_identifier(n).upper() for n in names]))
    ]
    return "\n".join(
        [
            "/* Written by policyport. */",
            f"#ifndef {prefix}_MODEL_H_",
            f"#define {prefix}_MODEL_H_",
            "",
            f"#define {prefix}_ARENA_SIZE {arena_size}",
            "",
            "/* For interpreter.input(i) and interpreter.output(i). */",
            *indices,
            "",
            f"/* Ops to register: {', '.join(sorted(ops))}. */",
            "",
            *_with_c_linkage(_declarations(name)),
            "",
            "#endif",
            "",
        ]
    )


def _declarations(name: str) -> list[str]:
    return [
        f"extern const unsigned char {name}_model[];",
        f"extern const unsigned int {name}_model_len;",
    ]


def _with_c_linkage(lines: list[str]) -> list[str]:
    return [
        "#ifdef __cplusplus",
        'extern "C" {',
        "#endif",
        *lines,
        "#ifdef __cplusplus",
        "}",
        "#endif",
    ]


def _distinct(labels: list[str]) -> list[str]:
    return [f"{label}__{i}" if label in labels[:i] else label for i, label in enumerate(labels)]
