"""One colour for each class, in every output. From Okabe and Ito's palette for colour-blind readers."""

# Class: (CSS colour, nearest colour of a 256-colour terminal)
COLOURS = {
    "int8": ("#009e73", 36),
    "fp16": ("#0072b2", 32),
    "bf16": ("#56b4e9", 74),
    "fp32": ("#d55e00", 166),
    "tf32": ("#e69f00", 178),
    "reformat": ("#cc79a7", 175),
    "fp8": ("#d6ca2b", 184),
    "fp4": ("#8f7de8", 141),
    "int4": ("#7fd1b9", 115),
    "fp64": ("#8c510a", 94),
    "no-multiply": ("#b5a582", 144),
    "unknown": ("#8a8a8a", 245),
}


def known(name: str) -> str:
    return name if name in COLOURS else "unknown"
