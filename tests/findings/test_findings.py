"""Causes and verdicts: on this project's own captures where one shows the cause, else on made-up engines."""

import json

import pytest

from kernelscope.findings import catalogue, ledger
from tests import synthetic
from tests.conftest import DATA, ROOT, RUNS, SAMPLES, analyze, compare, finding, ids
from tests.synthetic import FP16_CONV, INT8_CONV, Export, kernel_csv, layer, log, write

CONV = "CaskConvolution"


def pair(run, baseline="fp16", candidate="int8"):
    return compare(run / baseline, run / candidate)


def two_convolutions(folder, dtype, tactic, time, **log_options):
    layers = [(layer(f"/{b}/Conv", CONV, [a], b, dtype, tactic), time) for a, b in ("xa", "ay")]
    return synthetic.engine(folder, layers, **log_options)


def test_the_slow_pair_loses_to_its_qdq_placement():
    result = pair(SAMPLES / "slow-pair")
    assert result.verdict.status == "slower" and ids(result)[0] == "qdq-breaks-fusion"
    assert result.causes[0].id == "qdq-breaks-fusion" and result.causes[0].delta_ms > result.delta_ms > 0
    assert "skip input" in result.findings[0].fix and "/n5/Add" in result.findings[0].onnx_nodes
    adds = {f"/n{number}/Add" for number in range(5, 31, 5)}
    assert {edit.node for edit in result.findings[0].edits} == adds | {"/n32/GlobalAveragePool"}


@pytest.mark.parametrize("run", [SAMPLES / "resnet18", RUNS / "resnet18-qdq"], ids=["calibrated", "prepared Q/DQ"])
def test_a_healthy_engine_gets_no_invented_trouble(run):
    result = pair(run)
    assert result.verdict.status == result.candidate.verdict.status == "healthy"
    assert not [found for found in result.findings if found.cost_ms]
    assert result.speedup <= result.ceiling.speedup


@pytest.mark.parametrize(
    "run",
    [
        SAMPLES / "resnet18",
        SAMPLES / "slow-pair",
        *(
            RUNS / name
            for name in ("resnet18-qdq", "resnet18-graphs", "narrow-channels", "softmaxes", "strict", "batch-sweep")
        ),
    ],
    ids=lambda path: path.name,
)
def test_every_ledger_leaves_under_two_percent_unexplained(run):
    outcomes = analyze(run).comparisons
    assert outcomes
    for outcome in outcomes:
        assert outcome.causes[-1].id == "unexplained" and outcome.aligned_share >= 0.85
        assert abs(outcome.causes[-1].delta_ms) < 0.02 * outcome.baseline_ms


def test_each_reformat_is_blamed():
    first, lone, *_, last = analyze(SAMPLES / "slow-pair/int8").reformats
    assert (first.place, first.producer, first.change) == ("input", None, "type and layout")
    assert "/n0/Conv" in lone.producer and "/n2/Conv" in lone.consumer and "producer writes FP16" in lone.why
    assert (last.change, last.consumer) == ("type and layout", "/n32/GlobalAveragePool")


def test_narrow_channels_do_not_suit_int8():
    result = pair(RUNS / "narrow-channels")
    assert ids(result)[0] == "shape-unfriendly" and "8 to 8 channels" in result.findings[0].evidence
    assert result.verdict.status == "keep-fp16" and result.ceiling.speedup < 1.1
    assert "shape-unfriendly" in ids(result.candidate)


def test_a_first_convolution_that_pads_its_image_is_the_first_cause():
    result = compare(RUNS / "yolov5/fp16-copy", RUNS / "yolov5/repair")
    first = result.findings[0]
    assert (first.id, result.causes[0].id) == ("shape-unfriendly",) * 2 and "first convolution" in first.title
    assert first.cost_ms == pytest.approx(0.177, rel=0.1) and {edit.node for edit in first.edits} == {
        "/model.0/conv/Conv"
    }
    assert "shape-unfriendly" in ids(result.candidate)


def test_a_model_of_softmaxes_has_little_to_quantize():
    result = pair(RUNS / "softmaxes")
    assert "Softmax" in finding(result, "little-to-quantize").fix and result.verdict.status == "keep-fp16"
    assert "transfer-bound" not in ids(result), "profile's own copies say nothing about the user's program"


def test_the_builder_may_decline_int8_and_forcing_it_costs_reformats(run):
    free, forced = pair(RUNS / "strict"), pair(RUNS / "strict", candidate="int8-forced")
    assert {"int8-not-used", "launch-bound"} <= set(ids(free)) and free.within_noise
    assert "reformat-overhead" in ids(forced) and "int8-not-used" not in ids(forced)
    assert "Forcing costs 0.011 ms" in run("analyze", RUNS / "strict").out


def test_a_sweep_prices_a_small_batch(run):
    assert "at batch 32" in finding(analyze(RUNS / "batch-sweep").comparisons[0], "small-workload").evidence
    assert "INT8 pays (1.15× or more) from batch 32." in run("analyze", RUNS / "batch-sweep").out


def test_a_gain_that_a_graph_alone_explains_is_a_mismatch(run):
    assert ids(pair(RUNS / "resnet18-graphs", "int8", "int8-graph"))[0] == "timing-mismatch"
    wide = pair(RUNS / "resnet18-graphs", "fp16", "int8-graph")
    assert "timing-mismatch" not in ids(wide) and "CUDA graph" in wide.warnings[0]
    assert "A CUDA graph saves 0.022 ms in int8." in run("analyze", RUNS / "resnet18-graphs").out


def test_different_batches_are_not_comparable():
    result = pair(RUNS / "batch-sweep", "fp16-b1", "int8-b32")
    assert ids(result)[0] == "timing-mismatch" and result.verdict.status == "unknown"


def test_two_builds_of_one_model_differ_by_their_tactics():
    assert "build-variance" in ids(compare(RUNS / "slow-pair-fp16-rebuilt", SAMPLES / "slow-pair/fp16"))


def test_a_run_against_itself_is_within_noise():
    result = pair(SAMPLES / "slow-pair", "int8", "int8")
    assert result.within_noise and [(cause.id, cause.delta_ms) for cause in result.causes] == [("unexplained", 0)]


@pytest.mark.parametrize("name", ["nonzero", "pytorch"])
def test_a_wait_in_mid_inference(name):
    assert "sync-in-inference" in ids(analyze(RUNS / name))


def test_a_build_in_a_kernel_table_withholds_the_verdict():
    result = analyze(DATA / "build-and-run.csv.xz")
    assert ids(result) == ["build-in-trace"] and result.verdict.status == "unknown"


def test_a_real_program_that_pauses_and_one_that_takes_attention_apart():
    assert ids(analyze(RUNS / "pytorch"))[0] == "host-bound"
    assert ids(compare(RUNS / "attention-fused", RUNS / "attention-unfused")) == ["unfused-attention"]


def test_a_pinned_node_runs_in_its_precision_and_a_ready_engine_is_analyzed():
    pinned = [row.precision for row in analyze(RUNS / "pinned/int8-forced").layers if "/n2/Conv" in row.onnx_nodes]
    assert pinned == ["fp16"]
    assert analyze(RUNS / "engine").totals.inferences == 20


@pytest.mark.parametrize(("enqueue", "noise_ms"), [(0.3, 0.01), (0.9, 0.01), (0.95, 0.045), (1, 0.1), (1.4, 0.1)])
def test_the_margin_widens_as_far_as_the_cpu_sets_the_time(enqueue, noise_ms):
    lines = [f"Enqueue Time: min = {enqueue} ms, max = {enqueue} ms, mean = {enqueue} ms, median = {enqueue} ms"]
    result = compare(write("a.log", log(1.0, lines=lines)), write("b.log", log(1.06, lines=lines)))
    assert result.noise_ms == pytest.approx(noise_ms)
    assert result.within_noise == (noise_ms > 0.06)


def test_pauses_between_inferences():
    export = Export()
    for _ in range(5):
        export.enqueue({"a": (INT8_CONV, 1_000_000)})
        export.gpu_clock += 3_000_000
    assert finding(analyze(export.save()), "host-bound").cost_ms == pytest.approx(3, rel=0.01)


def test_copies_that_outlast_the_compute():
    copies = "H2D Latency: min = 3 ms, max = 3 ms, mean = 3 ms, median = 3 ms"
    assert finding(analyze(write("run.log", log(1.0, lines=[copies]))), "transfer-bound").cost_ms == 2


def test_int8_on_cuda_cores_is_a_fault_only_where_there_are_tensor_cores():
    tactic = "ampere_int8x4_icudnn_int8x4_128x128_relu_interior_nn_v1"
    assert ids(analyze(two_convolutions("ampere", "Int8", tactic, 1))) == ["tensor-cores-unused"]
    assert ids(analyze(two_convolutions("pascal", "Int8", tactic, 1, gpu=("P4", "6.1")))) == []
    for gpu in (("V100", "7.0"), ("GeForce GTX 1660", "7.5")):
        assert ids(analyze(two_convolutions("slow", "Int8", tactic, 1, gpu=gpu))) == ["no-fast-int8"]


@pytest.mark.parametrize(
    ("version", "flags", "says", "never"),
    [
        ("8601", "--int8", "--fp16", "modelopt"),
        ("110100", "", "modelopt", "--fp16"),
        ("100700", "--stronglyTyped", "modelopt", "--fp16"),
    ],
)
def test_the_fix_fits_the_version(version, flags, says, never):
    layers = [
        (layer("/a/Conv", CONV, ["x"], "a", tactic=INT8_CONV), 1),
        (layer("/b/Conv", CONV, ["a"], "y", "Float"), 1),
    ]
    fix = finding(analyze(synthetic.engine("engine", layers, version=version, flags=flags)), "fp32-fallback").fix
    assert says in fix and never not in fix


def test_attention_taken_apart():
    def nodes(*names):
        return "".join(f"[ONNX Layer: {name}]" for name in names)

    steps = (("qk", "gemm", "x"), ("Softmax", "CudaSoftMax", "qk"), ("pv", "gemm", "Softmax"))
    fused = [(layer("_gemm_mha_v2", "kgen", ["x"], "y", "Half", Metadata=nodes("qk", "Softmax", "pv")), 1.0)]
    loose = [(layer(name, kind, [source], name, Metadata=nodes(name)), 0.8) for name, kind, source in steps]
    result = compare(synthetic.engine("fp16", fused, flags="--fp16"), synthetic.engine("int8", loose))
    assert finding(result, "unfused-attention").cost_ms == pytest.approx(1.4)
    assert (result.causes[0].id, result.causes[0].delta_ms) == ("unfused-attention", pytest.approx(1.4))


def test_layers_between_dla_blocks():
    names = [
        "x to nvm",
        "{ForeignNode[a]}",
        "x copy finish",
        "PWN(HardSigmoid)",
        "h to nvm",
        "{ForeignNode[b]}",
        "h copy finish",
    ]
    result = analyze(write("profile.json", synthetic.profile_json(dict.fromkeys(names, 1.0))))
    assert "HardSigmoid" in finding(result, "dla-fallback").fix


def test_a_time_that_drifts_is_unstable():
    rows = [{"computeMs": 1.0 if number < 20 else 1.3} for number in range(100)]
    assert finding(analyze(write("times.json", json.dumps(rows))), "unstable-clocks").cost_ms == pytest.approx(0.3)


@pytest.mark.parametrize("known", [FP16_CONV, INT8_CONV])
def test_a_plugin_that_takes_most_of_the_time_leaves_the_verdict_open(known):
    result = analyze(write("k.csv", kernel_csv({"acme::conv(void *)": (1, 6000), known: (1, 4000)})))
    assert result.verdict.status == "unknown" and "rules suggest" in result.next_step


def test_a_small_plugin_is_not_said_to_be_free_of_int8():
    result = analyze(write("k.csv", kernel_csv({"acme::conv(void *)": (1, 500), FP16_CONV: (1, 9500)})))
    assert result.verdict.text == "Nothing of known precision runs in INT8."
    assert "rules suggest" not in result.next_step


def test_kernel_summaries_give_no_time_per_inference():
    result = compare(
        write("a.csv", kernel_csv({FP16_CONV: (10, 900)})), write("b.csv", kernel_csv({INT8_CONV: (10, 500)}))
    )
    assert (result.delta_ms, result.causes, result.time_basis) == (None, [], "kernel-totals")
    assert [row.name for row in result.classes] == ["fp16", "int8"]


def test_nodes_that_two_exports_number_differently_are_aligned_by_shape():
    def exported(folder, dtype, names):
        layers = [
            (layer(name, CONV, [str(at)], str(at + 1), dtype, channels=32 << at), 1.0 + at)
            for at, name in enumerate(names)
        ]
        return synthetic.engine(folder, layers)

    result = compare(
        exported("fp16", "Half", ["Conv_0", "Conv_2", "Conv_4"]),
        exported("int8", "Int8", ["Conv_4", "Conv_9", "Conv_14"]),
    )
    assert (result.blocks[0].baseline_layers, result.blocks[0].candidate_layers) == (["Conv_0"], ["Conv_4"])
    assert result.aligned_share == 1


def test_the_manual_has_a_section_for_each_finding_and_names_each_ledger_entry():
    manual = (ROOT / "docs" / "findings.md").read_text(encoding="utf-8")
    assert [name for name in catalogue.IDS if f"### {name}\n" not in manual] == []
    assert [name for name in ledger.TITLES if f"`{name}`" not in manual and name not in catalogue.IDS] == []
