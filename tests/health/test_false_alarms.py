"""Evidence is graded by its error code and by how the machine was built, whoever reports it."""

import json
import re

import pytest
from samples import diag, links, smi_xml, xid

from closeknit.health.findings import Finding
from closeknit.health.memory import Event, Memory
from closeknit.health.scan import read
from closeknit.model.health import Verdict, worst
from closeknit.sandbox import objects

UP, DOWN = "26.562 GB/s", "<inactive>"
PCIE, SXM, H800 = "NVIDIA A100 80GB PCIe", "NVIDIA H100 80GB HBM3", "NVIDIA H800"
IMEX = "IMEX daemon status is -3 (not READY)"
DBE = "Detected 2 volatile double-bit ECC error(s) in GPU 0."


def scanned(text):
    return worst(each.verdict for each in read(text, "sample").findings)


def down(gpus, numbers):
    return [f"GPU {gpu}'s NvLink link {n} is currently down" for gpu in gpus for n in numbers]


def wrapped(heading, text):
    """As dcgmi does it: at a fixed width, even in the middle of a word."""
    parts = [text[start : start + 25] for start in range(0, len(text), 25)]
    return "".join(f"| {'' if n else heading} | {part} |\n" for n, part in enumerate(parts))


def diag_table(*messages):
    rows = "".join(wrapped("Warning", each) for each in messages)
    return f"| Diagnostic | Result |\n| PCIe | Fail - All |\n{rows}"


def diag_json(*messages):
    return diag({"status": "Fail", "warnings": [{"warning": each} for each in messages]})


def health_table(*messages):
    head = "| Overall Health | Failure |\n| GPU | |\n| -> 0 | Failure |\n| -> Errors | |\n"
    return head + "| -> NVLINK system | Failure |\n" + wrapped("", ", ".join(messages))


def health_json(*messages):
    errors = {"children": {"system": {"value": "Failure", "overflow": [", ".join(messages)]}}}
    gpus = {"children": {"0": {"value": "Failure", "children": {"Errors": errors}}}}
    body = {"Overall Health": {"value": "Failure"}, "GPU": gpus}
    return json.dumps({"body": body, "header": ["Health Monitor Report"]})


def sentinel(*errors):
    return "".join(f"ErrorCode:{each} Recommended Action=RESTART_VM;" for each in errors)


@pytest.fixture
def reported(ask, saved):
    """The verdict on a node of 4 GPUs that has a condition, as `check` gives it."""

    def verdict(type_, message, model="", *more):
        (node,) = objects.racks([1], 1)
        node["metadata"]["labels"]["nvidia.com/gpu.product"] = model.replace(" ", "-")
        raised = {"type": type_, "status": "True", "lastTransitionTime": "2026-03-01T11:59:00Z"}
        node["status"]["conditions"].append(raised | {"message": message})
        files = saved(node, objects.fabric(), *more)
        problems = ask("check", files, "--now", "2026-03-01T12:00:00Z")["problems"]
        said = [each["message"] for each in problems if each["code"] == "unhealthy-node"]
        found = re.search("suspect|faulty", said[0])[0] if said else "healthy"
        assert any("kept off" in each for each in said) == (found == "faulty")
        return found

    return verdict


@pytest.mark.parametrize(
    ("code", "verdict"),
    [(13, "healthy"), (45, "healthy"), (94, "suspect"), (109, "suspect"), (119, "faulty")],
)
def test_an_xid_has_one_grade_through_every_reader(reported, code, verdict):
    said = f"Detected XID {code} for GPU 0"
    layouts = (diag_table, diag_json, health_table, health_json)
    assert {scanned(xid(code)), *(scanned(layout(said)) for layout in layouts)} == {verdict}
    assert reported("SysLogsXIDError", sentinel(f"{code} PCI:0000:29:00")) == verdict
    assert reported("GpuMemWatch", sentinel(f"DCGM_FR_XID_ERROR GPU:0 {said}")) == verdict


@pytest.mark.parametrize("layout", [diag_table, diag_json, health_table, health_json])
@pytest.mark.parametrize(
    ("messages", "verdict"),
    [
        ([IMEX], "healthy"),
        (["IMEX domain status is DEGRADED (unhealthy)"], "suspect"),
        (["Cannot open library libcuda.so: 'it should be there'"], "suspect"),
        (["Couldn't allocate at least 75.0% of GPU memory on GPU 0"], "suspect"),
        ([IMEX, DBE], "faulty"),
        (["Detected XID 31 for GPU 0", DBE], "faulty"),
        (["Something that a later version says"], "faulty"),
    ],
)
def test_a_dcgm_failure_is_graded_by_its_message(layout, messages, verdict):
    assert scanned(layout(*messages)) == verdict


@pytest.mark.parametrize(("code", "verdict"), [(47, "healthy"), (22, "suspect"), (58, "faulty")])
def test_dcgms_error_id_decides_where_there_is_one(code, verdict):
    warning = {"error_id": code, "warning": "reworded"}
    assert scanned(diag({"status": "Fail", "warnings": [warning]})) == verdict


@pytest.mark.parametrize("layout", [diag_table, diag_json, health_table])
@pytest.mark.parametrize(
    ("model", "gpus", "numbers", "verdict"),
    [
        (PCIE, range(4), range(12), "healthy"),
        (H800, range(4), (4, 5), "healthy"),
        (H800, [2], (4, 5), "faulty"),
        (SXM, range(4), range(18), "suspect"),
        (SXM, range(4), (4, 5), "faulty"),
        (SXM, [0], range(18), "faulty"),
    ],
)
def test_down_links_are_graded_by_how_the_machine_was_built(
    reported, layout, model, gpus, numbers, verdict
):
    messages = down(gpus, numbers)
    assert scanned(links(*[[UP]] * 4, model=model) + layout(*messages)) == verdict
    errors = sentinel(*(f"DCGM_FR_NVLINK_DOWN GPU:0 {each}" for each in messages))
    assert reported("GpuNvlinkWatch", errors, model) == verdict


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        (sentinel(f"DCGM_FR_IMEX_UNHEALTHY GPU:0 {IMEX}"), "healthy"),
        (sentinel(*[f"DCGM_FR_IMEX_UNHEALTHY {IMEX}"] * 9, "DCGM_FR_FALLEN_OFF_BUS"), "faulty"),
        (sentinel(f"DCGM_FR_IMEX_UNHEALTHY {IMEX}") + "ErrorCode:DCGM_FR_I...;", "suspect"),
        (sentinel(f"DCGM_FR_IMEX_UNHEALTHY {IMEX}") + "an error with no code;", "faulty"),
        (sentinel("145.0h PCI:0000:29:00 RLW; Resolution: reset"), "faulty"),
        (sentinel("DCGM_FR_FIELD_QUERY GPU:0"), "suspect"),
        ("", "faulty"),
    ],
)
def test_a_condition_is_as_bad_as_its_worst_error(reported, message, verdict):
    assert reported("GpuNvlinkWatch", message) == verdict


def test_an_sxid_is_not_taken_for_the_xid_of_its_number(reported):
    assert reported("SysLogsSXIDError", sentinel("10004 NVSWITCH:0")) == "suspect"
    assert reported("SysLogsSXIDError", sentinel("13 NVSWITCH:0")) == "faulty"


def test_the_policys_own_rule_for_a_condition_is_taken_at_its_word(reported):
    policy = {
        "apiVersion": "closeknit.dev/v1alpha1",
        "kind": "SchedulerPolicy",
        "metadata": {"name": "default"},
        "spec": {"health": {"conditions": [{"type": "SysLogsXIDError"}]}},
    }
    assert reported("SysLogsXIDError", sentinel("13 PCI:0"), "", policy) == "faulty"


@pytest.mark.parametrize(
    ("model", "cards", "verdict"),
    [
        (H800, [[UP, DOWN]] * 4, "healthy"),
        (H800, [[UP, UP, DOWN]] * 3 + [[UP, DOWN, DOWN]], "suspect"),
        (SXM, [[UP, DOWN]] * 4, "suspect"),
    ],
)
def test_links_that_every_card_lacks_are_no_fault_unless_all_are_wired(model, cards, verdict):
    assert scanned(links(*cards, model=model)) == verdict


@pytest.mark.parametrize(
    ("model", "lanes", "verdict"),
    [("L40S", (8, 8), "healthy"), ("L40S", (16, 8), "suspect"), ("Tesla T4", (8,), "healthy")],
)
def test_a_narrow_bus_that_every_card_has_is_no_fault(model, lanes, verdict):
    cards = (
        f"<product_name>{model}</product_name><link_widths><max_link_width>16x</max_link_width>"
        f"<current_link_width>{each}x</current_link_width></link_widths>"
        for each in lanes
    )
    assert scanned(smi_xml(*cards)) == verdict


def test_the_agent_grades_again_what_an_earlier_release_saved():
    saved = [Event(Finding("xid", n, "gpu", Verdict.FAULTY, "reset", 1), 0) for n in (109, 149)]
    memory = Memory(events=saved)
    memory.regrade()
    assert [each.finding.verdict for each in memory.events] == ["suspect", "faulty"]
