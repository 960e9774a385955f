"""How TensorRT names its layers, kernels and NVTX ranges. What role a name implies is in rules/layers.toml."""

import re

from kernelscope.model.results import LayerInfo

ENQUEUE_RANGES = ("ExecutionContext::enqueue", "ExecutionContext::execute")
DOMAIN, MYELIN_DOMAIN = "TensorRT", "myelin-exec"
QDQ_ORIGIN = "QDQ"
COPY_ORIGINS = ("CONCAT", "SLICE")
_MYELIN_SUFFIX = re.compile(r"_myl(\d{1,9})_\d+$")
_INSERTED = re.compile(r"^Reformatting CopyNode|reformatter \d+$| (?:copy|finish|(?:to|from) nvm)$")
_OPAQUE_TYPES = frozenset({"myelin", "dla", "dlanative"})
_MOVES = r"(?:Resh?|Tran?|Move?|Slic?|Conc?|Repl?)*"
_OWN_KERNEL = re.compile(r"(?:^|_)trt(?:_|$)|^__myl|generatedNativePointwise|genericReformat")


def is_opaque(name: str, layer_type: str | None = None) -> bool:
    """A block that TensorRT compiles as a whole. Its tensor types say nothing about the math inside."""
    return (layer_type or "").lower() in _OPAQUE_TYPES or (name.startswith("{") and name.endswith("}"))


def is_myelin_step(name: str) -> bool:
    """One step of a block that Myelin, TensorRT's graph compiler, has made."""
    return bool(_MYELIN_SUFFIX.search(name))


def is_in_a_block(name: str) -> bool:
    """Such a block or one of its steps. Of two files about one engine, each may name only the one kind."""
    return is_opaque(name) or is_myelin_step(name)


def without_position(name: str) -> str:
    """A step's position in its block differs between builds."""
    return _MYELIN_SUFFIX.sub("", name)


def is_generated(name: str) -> bool:
    """A layer that Myelin names after its kernel, or a tensor that Myelin names."""
    return name.startswith(("__my", "_gemm_mha"))


def is_from_before_10(kernel: str) -> bool:
    return kernel.startswith("__myl_bb")


def is_myelin_range(text: str) -> bool:
    return text.startswith("myelin")


def is_own_kernel(name: str) -> bool:
    return bool(_OWN_KERNEL.search(name))


def is_own_layer(name: str) -> bool:
    """A name that only TensorRT would give."""
    return bool(
        _INSERTED.search(name) or re.search(r" \+ |^PWN\(|^\(Unnamed Layer|^/\S+/Conv|^Conv_\d", name)
    ) or is_in_a_block(name)


def is_own_tensor(name: str) -> bool:
    """A tensor that TensorRT added, which the model does not have."""
    return name.startswith(("Reformatted ", "(Unnamed")) or is_generated(name)


def is_concat_copy(name: str) -> bool:
    return name.endswith(" copy")


def is_dla_type(layer_type: str | None) -> bool:
    return (layer_type or "").upper().startswith("DLA")


def is_dla_transfer(name: str) -> bool:
    return name.endswith((" to nvm", " from nvm"))


def is_dla_finish(name: str) -> bool:
    return name.endswith(" finish")


def is_shape_copy(name: str) -> bool:
    """A layer that hands a data-dependent shape to the host."""
    return "devicetoshapehostcopy" in name.lower()


def nodes_in_name(name: str) -> list[str]:
    """The ONNX nodes that TensorRT joined into a layer's name."""
    if _INSERTED.search(name) or is_generated(name):
        return []
    if foreign := re.fullmatch(r"\{ForeignNode\[(.*)\]\}", name):
        name = foreign[1].replace("...", " + ")
    name = re.sub(r"\(Unnamed Layer\* (\d+)\) \[(\w+)\]", r"#\1[\2]", without_position(name))
    parts = [part.strip("(){} ") for part in re.split(r" \+ | \|\| |, ?|(?<=\w)\+(?=[\w/])", name.replace("PWN(", ""))]
    nodes = []
    for index, part in enumerate(parts):
        # In "weights + QuantizeLinear + Conv" the first part is a tensor, not a node.
        is_weight = index == 0 and len(parts) > 2 and re.search("Quant(?:ize)?Linear", parts[1])
        if part and not is_weight and not re.search(r"\.(?:weight|bias)\b|^onnx::|.#\d+\[", part):
            node = re.sub(r"^(?:reshape|transpose)_(?:before|after)_|_clone_\d+$", "", part)
            nodes.append(re.sub(r"^#(\d+)\[(\w+)\]", r"(Unnamed Layer* \1) [\2]", node))
    named = [node for node in nodes if not node.startswith("(Unnamed")]
    return list(dict.fromkeys(named or nodes))


def chief_node(name: str) -> str:
    """The node that does a fused layer's work: its first, after any Q and DQ. A compiled block names only its ends."""
    nodes = [] if is_opaque(name) else nodes_in_name(name)
    return next(
        (node for node in nodes if not re.search("(?i)quant(?:ize)?Linear", node)), nodes[-1] if nodes else name
    )


def as_myelin_spells(node: str) -> str:
    """A node's name inside the name of a block's step."""
    return re.sub(r"[.*:]", "_", node)


def parts_of_step(name: str) -> list[str]:
    """The nodes that a step's name may list, as Myelin spells them. 8.6 adds what it made of each."""
    parts = re.split(r" ?\+ ?|\^", as_myelin_spells(name))
    return [re.sub(r"_(?:matrix_multiply|reshape|slice)$", "", part) for part in parts]


def named(name: str) -> LayerInfo:
    return LayerInfo(name=name, onnx_nodes=nodes_in_name(name))


def function_name(name: str) -> str:
    """A kernel's name without its return type, arguments and hash: what a family of kernels shares."""
    bare = re.sub(r"\(anonymous namespace\)::|<unnamed>::", " ", name)
    words = re.split(r"[<(…]|_0x[0-9a-f]{6,}|\.\.\.", bare)[0].split()
    return words[-1] if words else name


def region_of(name: str) -> int | None:
    """The number of the block that a step belongs to."""
    found = _MYELIN_SUFFIX.search(name)
    return int(found[1]) if found else None


def without_launch_suffix(name: str) -> str:
    """What a tactic's name and its traced kernel's have in common."""
    return re.sub(r"(?:_execute(?:_\w+?)?_kernel(?:_trt)?|_by_fusion_tactic|_fused\d*|_vec)$", "", name)


def is_sparse(kernel: str) -> bool:
    """A multiply that skips the zeros of weights which are pruned two in four."""
    return "_sparse_" in kernel or "_sptensor" in kernel


def is_gelu(name: str) -> bool:
    return is_generated(name) and "Erf" in name


def casts(kernel: str) -> bool:
    return is_generated(kernel) and "Cas" in kernel


def casts_and_scales(kernel: str) -> bool:
    """A generated kernel that begins as a DequantizeLinear does."""
    return bool(re.match(rf"__myl_(?:bb\d+_\d+_)?{_MOVES}Cast?Mul", kernel))


def scales_and_casts(kernel: str) -> bool:
    """A generated kernel that ends as a quantization to FP8 does. Version 8 has no FP8."""
    return bool(re.match(rf"__myl_[A-Za-z]*MulCast?{_MOVES}(?:_|$)", kernel))


def is_clone(name: str) -> bool:
    """A copy of a Q or DQ node, which TensorRT makes for each input when it moves the node across a Concat."""
    return "_clone_" in name
