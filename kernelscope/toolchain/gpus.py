"""What each GPU generation can do. Every answer is None for a device that is not known."""

import re

from kernelscope.model.results import Device
from kernelscope.support.errors import KernelscopeError

INT8_CHANNELS = 32
FP16_CHANNELS = 8
"""The tensor core kernels pad channels to a multiple of these."""
IMAGE_CHANNELS = 4
"""Up to here TensorRT has kernels made for a network's first layer, which pad far less."""
JETSONS = frozenset({(5, 3), (6, 2), (7, 2), (8, 7), (11, 0)})
# Dense FP16 multiply-adds per clock on one SM: the published peak, divided by SMs, clock and two. Those of 10.3, 11.0
# and 12.1 are taken from the chips whose tensor cores they share, and were not checked against a data sheet.
_FP16_PER_CLOCK = {
    (5, 3): 256, (6, 0): 128, (6, 2): 256, (7, 0): 512, (7, 2): 512, (7, 5): 512, (8, 0): 1024, (8, 6): 512,
    (8, 7): 1024, (8, 9): 512, (9, 0): 2048, (10, 0): 4096, (10, 3): 4096, (11, 0): 4096, (12, 0): 512,
    (12, 1): 512,
}  # fmt: skip


_WITHOUT_TENSOR_CORES = re.compile(r"GTX ?16|\bT(?:[456][05]0|1[02]00|2000)\b|MX ?[45]50", re.I)
"""The small Turing chips, which have compute capability 7.5 like the T4."""
_BLACKWELL_ULTRA = (10, 3)
"""The B300 gave up most of its INT8 rate for FP4: it is slower in INT8 than in FP16."""
_BY_NAME = {
    _WITHOUT_TENSOR_CORES.pattern: (7, 5),
    r"Orin": (8, 7),
    r"Xavier": (7, 2),
    r"Thor|Jetson T[45]000": (11, 0),
    r"\bGB10\b|DGX Spark": (12, 1),
    r"Nano|TX1|Tegra X1": (5, 3),
    r"TX2|Tegra X2": (6, 2),
    r"\bG?P100\b": (6, 0),
    r"\bP(?:40?|[1-6]000)\b|GTX ?10|Titan Xp": (6, 1),
    r"\bG?V100|Titan V": (7, 0),
    r"\bT4\b|RTX ?20[678]0|Quadro RTX|Titan RTX": (7, 5),
    r"\bA(?:100|800|30)\b": (8, 0),
    r"RTX ?40[5-9]0|\bL(?:2|4|20|40[SG]?)\b|\bAda\b": (8, 9),
    r"RTX ?(?:30[5-9]0|2050)|MX ?570|RTX A\d|\bA(?:2|10G?|16|40|[2-6][05]00)\b": (8, 6),
    r"\bG?H(?:100|200|800|20)(?:\b|NVL)": (9, 0),
    r"\bG?B300": _BLACKWELL_ULTRA,
    r"\bG?B[12]00": (10, 0),
    r"RTX ?50[5-9]0|RTX PRO|RTX ?6000D": (12, 0),
}
EXAMPLES = (
    "Nano", "TX2", "Xavier", "Orin", "Thor", "P100", "V100", "T4", "A10", "A100", "L4", "L40", "H100", "H200", "B200",
    "B300", "GB10", "GTX 1080", "GTX 1660", "RTX 2080", "RTX 3090", "RTX 4090", "RTX 5090",
)  # fmt: skip
_LEAST_CAPABILITY = {"bf16": (8, 0), "fp8": (8, 9), "int4": (7, 5), "fp4": (8, 9)}


def named(name: str) -> Device:
    """A GPU by its name, or by its compute capability, as in 7.0."""
    if digits := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", name.strip(), re.I):
        return Device(compute_capability=(int(digits[1]), int(digits[2])))
    known = (capability for pattern, capability in _BY_NAME.items() if re.search(pattern, name.replace("_", " "), re.I))
    return Device(name=name, compute_capability=next(known, None))


def chosen(name: str) -> Device:
    """The GPU that --gpu names."""
    device = named(name)
    if device.compute_capability not in _BY_NAME.values():
        raise KernelscopeError(
            f"--gpu {name} is no GPU that kernelscope knows.\n"
            f"It knows {', '.join(EXAMPLES)} and their relatives. Or give the compute capability, as in 8.7."
        )
    return device


def called(device: Device) -> str:
    """As the subject of a sentence."""
    return device.name or "A GPU of compute capability {}.{}".format(*device.compute_capability or "??")


def least_capability(precision: str) -> tuple[int, int] | None:
    """None for a type that every GPU takes."""
    return _LEAST_CAPABILITY.get(precision)


def capability_needed(device: Device, precision: str) -> tuple[int, int] | None:
    """For this type, if the GPU is known to have less."""
    least = least_capability(precision)
    return least if least and device.compute_capability and device.compute_capability < least else None


def has_tensor_cores_for_int8(device: Device) -> bool | None:
    if device.compute_capability is None:
        return None
    return device.compute_capability >= (7, 2) and not _WITHOUT_TENSOR_CORES.search(device.name or "")


def fuses_int8_attention(device: Device) -> bool | None:
    """NVIDIA's guide lists 7.5 to 9.0, 12.0 and 12.1. It leaves out the B200 and Thor, so those are not known."""
    capability = device.compute_capability
    return None if capability is None or (9, 0) < capability < (12, 0) else capability >= (7, 5)


def has_fp8(device: Device) -> bool:
    return (device.compute_capability or (0, 0)) >= _LEAST_CAPABILITY["fp8"]


def has_fast_int8(device: Device) -> bool | None:
    """Whether INT8 can beat the GPU's best float path. On 6.1 it does so through DP4A, since FP16 is slow there."""
    return {(6, 1): True, _BLACKWELL_ULTRA: False}.get(
        device.compute_capability or (0, 0), has_tensor_cores_for_int8(device)
    )


def has_fast_fp16(device: Device) -> bool | None:
    capability = device.compute_capability
    return None if capability is None else capability >= (5, 3) and capability != (6, 1)


def fp16_operations_per_byte(device: Device) -> float | None:
    """Above this many operations for each byte moved, a layer is limited by arithmetic and not by memory."""
    per_clock = _FP16_PER_CLOCK.get(device.compute_capability or (0, 0))
    if per_clock and device.sm_count and device.clock_ghz and device.bandwidth_gb_s:
        return 2 * per_clock * device.sm_count * device.clock_ghz / device.bandwidth_gb_s
    return None


def differ(one: Device, other: Device) -> bool:
    """Tools spell one GPU with and without its maker's name, and cut long names short."""
    names = [re.sub(r"nvidia|tesla|geforce|jetson|\W", "", (device.name or "").lower()) for device in (one, other)]
    capabilities = [device.compute_capability or named(device.name or "").compute_capability for device in (one, other)]
    if all(capabilities) and capabilities[0] != capabilities[1]:
        return True
    return names[0] not in names[1] and names[1] not in names[0]
