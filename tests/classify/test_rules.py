import csv
import io
import re
import sys

import pytest

from kernelscope.classify import nodes, rules
from kernelscope.classify.kernels import Classifier
from kernelscope.support.sieve import Sieve
from tests import synthetic
from tests.conftest import DATA, ROOT, analyze
from tests.synthetic import FP16_CONV, kernel_csv, write

with (DATA / "measured-kernels.tsv").open() as file:
    MEASURED = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
SHIPPED = Classifier(sum((rules.read_file(path, shipped=True)[0] for path in rules.shipped_files()), rules.Rulebook()))


def rule(identifier="mine", match="my_kernel", **keys):
    lines = [f"id = '{identifier}'", f"match = '{match}'", *(f"{key} = {value!r}" for key, value in keys.items())]
    return "\n".join(["[[rule]]", *lines, ""])


def test_names_give_what_the_hardware_counters_measured():
    for row in MEASURED:
        label = SHIPPED.label(row["name"])
        assert (label.precision, label.unit) == (
            "unknown" if "|" in row["precision"] else row["precision"],
            row["unit"],
        ), row["name"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("__myl_AddMul_0xf16f16884884e4f32f32", ("unknown", "pointwise")),
        ("void cuInt8::nhwcTonchw<__half, 32, 32, 2>(const __half *)", ("unknown", "reformat")),
        ("_ZN6cuInt812nchhw2ToNchwIfEEvPK6__halfPT_iiiiiiNS_24ReducedDivisorParametersE", ("unknown", "reformat")),
        ("ampere_sgemm_1688x884_nn", ("fp32", "gemm")),
        ("void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_…", ("unknown", "gemm")),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<long>, std::array<char*, "
            "1>>(float)",
            ("unknown", "copy"),
        ),
        ("void my_conv_int8_gemm_kernel<float>(float*)", ("unknown", "unknown")),
        ("my_fp16_softmax", ("unknown", "unknown")),
    ],
)
def test_hashes_tiles_namespaces_and_own_kernels_are_no_evidence(name, expected):
    label = SHIPPED.label(name)
    assert (label.precision, label.role) == expected


def test_shipped_rules_pass_their_own_check_and_are_all_listed(run):
    checked = run("rules", "check")
    assert (checked.status, checked.err) == (0, "")
    assert {*rules.shipped_files(), ROOT / "rules/errors.toml"} == set((ROOT / "rules").glob("*.toml"))
    assert "sass-fp16-tensor" in run("rules", "list").out


def test_classify_explains_h884_and_relu(run):
    said = " ".join(run("classify", "trt_volta_h884cudnn_256x128_ldg8_relu_exp_small_nhwc_tn_v1").out.split())
    assert "A convolution in FP16, on tensor cores." in said
    assert "by rule sass-fp16-tensor" in said and "whether or not the layer has a ReLU" in said


def test_classify_reads_a_name_a_line(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{FP16_CONV}\r\n\r\nmine\r\n".encode("utf-16"))))
    rows = run("classify", "-", "--format", "json").json
    assert [(row["class"], row["rule"]) for row in rows] == [("fp16", "sass-fp16-tensor"), ("unknown", None)]


def test_given_rules_come_before_the_projects_the_users_and_the_shipped():
    places = ["given.toml", ".kernelscope/rules/a.toml", "config/kernelscope/rules/a.toml"]
    files = [
        write(path, rule(match="h16816", precision=value))
        for path, value in zip(places, ("int4", "fp4", "fp8"), strict=True)
    ]
    for file, expected in zip([*files, None], ("int4", "fp4", "fp8", "fp16"), strict=True):
        label = Classifier(rules.load(files[:1] if files[0].exists() else [])).label(FP16_CONV)
        assert (label.precision, label.role) == (expected, "conv")
        if file:
            file.unlink()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_rule_files_are_read_as_windows_saves_them(encoding):
    path = write(
        "mine.toml",
        ("```toml\n" + rule(precision="INT8", why="café") + "```\n")
        .replace(" =", "\u00a0=")
        .replace("\n", "\r\n")
        .encode(encoding),
    )
    assert (rules.load([path]).kernels[0].precision, rules.load([path]).kernels[0].why) == ("int8", "café")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (rule(precison="int8"), "rule 'mine': unknown key 'precison'. Write 'precision'"),
        (rule(precision="int9"), "rule 'mine': precision cannot be 'int9'"),
        (rule(match="a(", role="conv"), "rule 'mine': bad pattern"),
        (rule(match="(a{9999}){9999}", role="conv"), "counted repeats"),
        (rule(), "decides nothing"),
        (rule(role="conv") * 2, "same id"),
        (rule(role="conv", examples=["other"]), "does not match its example"),
        (rule("wide", "my", role="conv") + rule(role="conv", examples=["my_kernel"]), "rule 'mine': it never wins"),
        (rule("wide", "my", role="conv") + rule(role="gemm"), "rule 'mine': it never wins"),
        ("[rule]\nid = 'a'", "[[rule]]"),
        ("[[rule]]\nid = “a”", "not valid TOML"),
    ],
)
def test_check_names_the_file_the_rule_and_the_fault(run, text, complaint):
    ran = run("rules", "check", write("mine.toml", text))
    assert ran.status == 2 and "mine.toml" in ran.err and complaint in ran.err


def test_a_runaway_pattern_is_stopped(run):
    ran = run("classify", "a" * 200 + "!", "--rules", write("slow.toml", rule(match="^(a|aa|a?)+$", role="conv")))
    assert ran.status == 2 and "rule 'mine': the pattern takes too long" in ran.err


def test_suggested_rules_load_as_they_are_and_work_once_edited(run):
    table = write("kernels.csv", kernel_csv({FP16_CONV: (1, 50), 'void it\'s::own<1>("x")': (2, 900), "small": (1, 5)}))
    draft = run("rules", "suggest", table, "--limit", "1").out
    assert run("rules", "check", write("mine.toml", draft)).status == 0
    edited = write("mine.toml", draft.replace('precision = "unknown"', 'precision = "int8"'))
    assert {row.class_: row.time_ms for row in analyze(table, rules=[edited]).classes}["int8"] == 0.0009


def test_a_cut_name_keeps_its_precision_or_has_none():
    classifier = Classifier(rules.load())
    names = [name for rule in classifier.rules if "-cut-" not in rule.id for name in rule.examples if "xmma" in name]
    for name in names:
        cuts = {classifier.label(f"{name[:length]}…").precision for length in range(len(name))}
        assert cuts <= {classifier.label(name).precision, "unknown"}, name


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("/layer1/conv1/Conv", "Conv"), ("conv1_relu", "Relu"), ("ConvertBoxes", None),
        ("resnetv17_stage5__plus0", "Add"), ("model/dense/BiasAdd", "Add"),
        ("(Unnamed Layer* 3) [ElementWise]", "Elementwise"), ("x_DequantizeLinear", "DequantizeLinear"),
        ("node_linear_2", "Gemm"), ("/address/Padlock", None),
    ],
)  # fmt: skip
def test_a_nodes_type_is_guessed_from_its_last_known_word(name, operator):
    assert nodes.guess(name, SHIPPED) == operator


def test_users_can_give_their_layer_types_a_role(run):
    engine = synthetic.engine("engine", [(synthetic.layer("mine", "AcmePlugin", ["x"], "y"), 1.0)])
    mine = write("mine.toml", "[[layer]]\nid = 'acme'\ntype = '^Acme'\nrole = 'conv'\nexamples = ['AcmePlugin']\n")
    assert (analyze(engine).layers[0].role, analyze(engine, rules=[mine]).layers[0].role) == ("unknown", "conv")
    assert run("rules", "check", mine).status == 0 and "acme" in run("rules", "list", "--layers", "--rules", mine).out
    assert "exactly one pattern" in run("rules", "check", write("bad.toml", "[[layer]]\nid = 'a'\nrole = 'conv'")).err


def test_the_sieve_lets_every_matching_rule_through():
    classifier = Classifier(rules.load(()))
    sieve = Sieve({index: rule.match for index, rule in enumerate(classifier.rules)})
    for name in (example for rule in classifier.rules for example in rule.examples):
        matching = {index for index, rule in enumerate(classifier.rules) if re.search(rule.match, name)}
        assert set(sieve.hits(name)) - sieve.unsure <= matching <= set(sieve.hits(name))
