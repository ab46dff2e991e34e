"""Lists the configurations of CUTLASS's dense sm100 unit tests, for the GPU tests to run.

    python3 scripts/nvidia_list.py CUTLASS_CHECKOUT > tests/gpu/suites/nvidia.txt

A configuration is a test's tile, cluster, schedule, inputs, output and layouts. Its epilogue
becomes this crate's, whose C has D's type.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

NOT_DENSE = ["sparse", "group_gemm", "ptr_array"]
TYPES = {
    "half_t": "f16",
    "bfloat16_t": "bf16",
    "float": "f32",
    "float_e4m3_t": "e4m3",
    "float_e5m2_t": "e5m2",
    "float_e2m1_t": "e2m1",
    "int8_t": "i8",
    "int32_t": "i32",
}


class Inexpressible(Exception):
    """No sample line could describe the test. The rules judge the others."""


def tests(folder: Path) -> Iterator[tuple[str, str]]:
    """Each one's file, and its C++ without comments, spaces or namespaces."""
    for file in sorted(folder.rglob("*.cu")):
        name = str(file.relative_to(folder))
        if name.startswith("sm100") and not any(word in name for word in NOT_DENSE):
            text = re.sub(r"//.*|/\*[\s\S]*?\*/|\w+::|typename", "", file.read_text())
            yield from ((name, test) for test in re.split(r"^TEST", text, flags=re.MULTILINE)[1:])


def arguments(text: str) -> list[str]:
    """Those of the template whose `<` comes just before `text`."""
    found, depth = [""], 0
    for letter in text:
        depth += (letter == "<") - (letter == ">")
        if depth < 0:
            break
        if letter == "," and depth == 0:
            found.append("")
        else:
            found[-1] += letter
    return found


def builders(test: str) -> tuple[list[str], list[str], str]:
    """The arguments of the mainloop's builder and of the epilogue's, and all the code."""
    aliases = dict(re.findall(r"using\s+(\w+)\s*=\s*([^;]+);", test))
    simple = {name: value for name, value in aliases.items() if "Collective" not in name}

    def resolve(text: str) -> str:
        text = re.sub(r"\w+", lambda w: resolve(simple[w[0]]) if w[0] in simple else w[0], text)
        return re.sub(r"\s", "", text)

    def of(name: str) -> list[str]:
        return arguments(resolve(aliases[name].split("CollectiveBuilder<")[1]))

    return of("CollectiveMainloop"), of("CollectiveEpilogue"), resolve(aliases["GemmKernel"])


def element(cpp: str) -> str:
    if "type_erased" in cpp:
        raise Inexpressible("types that are chosen at run time")
    if "e2m3" in cpp or "e3m2" in cpp:
        raise Inexpressible("FP6")
    return next(TYPES[word] for word in re.findall(r"\w+", cpp) if word in TYPES)


def extents(shape: str) -> list[str]:
    if not (numbers := re.findall(r"(?:_|Int<)(\d+)", shape)) or len(numbers) != 3:
        raise Inexpressible("a cluster that is chosen at run time")
    return numbers


def line(config: str, a: str, b: str, d: str, layouts: list[str], words: list[str]) -> str:
    orders = "".join("r" if "Row" in layout else "c" for layout in layouts)
    return f"{config:40} {a if a == b else f'{a}*{b}'} {d} {orders} {' '.join(words)}".rstrip()


def name(is_paired: bool, tile: str, cluster: str) -> str:
    sides = "x".join(extents(cluster)[:2])
    return f"sm100_{2 if is_paired else 1}sm_{'x'.join(extents(tile))}_c{sides}"


def blockwise(test: str) -> str:
    """These call one function, whose inputs and output are E4M3."""
    if re.findall(r"Int<(\d+)>", test)[:3] != ["1", "128", "128"]:
        raise Inexpressible("blocks of scales other than 1x128 and 128x128")
    is_paired, is_direct = (word == "true" for word in re.findall(r"(true|false)_type", test))
    config = name(is_paired, *re.findall(r"Shape<.*?>", test)) + "_direct" * is_direct
    return line(config, "e4m3", "e4m3", "e4m3", re.findall(r"Row|Column", test), ["blockwise"])


def sample(file: str, test: str) -> str:
    if "groupwise_test" in test:
        return blockwise(test)
    mainloop, epilogue, kernel = builders(test)
    _, instruction, pair, a_layout, _, b, b_layout, _, _, tile, cluster, _, schedule = mainloop
    if "Simt" in instruction:
        raise Inexpressible("no tensor cores")
    if "alignx" in file or not any(word in schedule for word in ("Tma", "Auto", "Schedule")):
        raise Inexpressible("loads by cp.async")
    a, b, c, d = element(pair), element(b), epilogue[7], element(epilogue[10])
    if "BlockScaled" in instruction:
        scaling = "nvfp4" if "nv_float4" in pair or "ue4m3" in pair else "mx"
        if (a, b) in (("e2m1", "e4m3"), ("e2m1", "e5m2")):
            raise Inexpressible("MXFP4 activations with MXFP8 weights")
        if {a, b} == {"e4m3", "e5m2"}:
            raise Inexpressible("two types of MXFP8")
    elif "e2m1" in (a, b):
        raise Inexpressible("FP4 with no scales")
    else:
        scaling = "scaled" if a in ("e4m3", "e5m2") else ""

    rows, blocks = int(extents(tile)[0]), int(extents(cluster)[0])
    may_pair = rows > 64 and blocks % 2 == 0 and "BlockScaled" not in instruction
    is_free = may_pair and "1Sm" not in schedule + epilogue[13]
    is_paired = "2Sm" in schedule + epilogue[13] or rows == 256 or is_free
    config = name(is_paired, tile, cluster) + "_direct" * ("NoSmem" in epilogue[13])
    has_source = c != "void" and d in ("f16", "bf16", "f32")
    words = [word for word in (scaling, "source" * has_source) if word]
    config += "_streamk" * ("StreamK" in kernel)
    return line(config, a, b, d, [a_layout, b_layout, epilogue[11]], words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="CUTLASS 4.3.5, with its test folder")
    folder = parser.parse_args().checkout / "test/unit/gemm/device"
    samples, reasons = Counter[str](), Counter[str]()
    for file, test in tests(folder):
        try:
            samples[sample(file, test)] += 1
        except Inexpressible as reason:
            reasons[str(reason)] += 1
    if not samples:
        parser.error(f"{folder} has no sm100 tests")
    total = samples.total() + reasons.total()
    print(f"# scripts/nvidia_list.py found {total} tests. {samples.total()} have these {len(samples)} lines.")
    for cause, count in reasons.most_common():
        print(f"# {count} have {cause}.")
    print("\n".join(samples))


if __name__ == "__main__":
    main()
