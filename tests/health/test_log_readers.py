"""Each reader on the forms that its tool prints, and on whatever else arrives."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import diag, links, nccl, smi_xml, verdicts, xid

from closeknit.errors import InputError
from closeknit.health.scan import read
from closeknit.health.smi import read_xml

STAMPS = [
    "",
    "[6781741.548779] ",
    "<4>[   12.000001] ",
    "> [Sun Feb  2 16:24:18 2025] ",
    "[Mi Mär  6 10:00:00 2024] ",
    "[  +0.000012] ",
    "kern  :warn  : 2025-01-21T04:41:44,283302+00:00 ",
    "4,3964,206764307,-,caller=T12;",
    "Aug  7 06:18:01 gpu-1 kernel: [ 5.000000] ",
    "2025-01-21T04:41:44.283302+00:00 gpu-1.example.com kernel: ",
]
APPLICATIONS = [13, 31, 43, 45]
FATAL = [46, 48, 54, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158]
GPU = "0000:1a:00"
UP = "26.562 GB/s"
SWITCH = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): "
TABLE = "| Diagnostic | Result |\n|-----  Hardware  --+-----|\n"

quick = settings(deadline=None, max_examples=150)
addresses = st.from_regex(r"[0-9a-f]{4}:[0-9a-f]{2}:[01][0-9a-f]", fullmatch=True)
events = st.tuples(st.sampled_from(STAMPS), st.sampled_from(APPLICATIONS + FATAL), addresses)


@quick
@given(st.lists(events, min_size=1), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_every_xid_is_counted_and_graded_under_any_stamp(drawn, ending, bare):
    text = ending.join(stamp + xid(code, gpu=gpu) for stamp, code, gpu in drawn)
    findings = read(text.replace("PCI:", "") if bare else text, "log").findings
    found = [(each.code, each.device) for each in findings for _ in range(each.count)]
    assert sorted(found) == sorted((code, gpu) for _, code, gpu in drawn)
    for each in findings:
        assert each.verdict == ("faulty" if each.code in FATAL else "healthy")


@quick
@given(st.floats(0, 9999), st.booleans(), st.sampled_from(["", "[1,0]<stdout>:", " 12: "]))
def test_the_bus_bandwidth_survives_any_layout_and_launcher(bus, root, prefix):
    log = nccl(bus, ["a", "b"], root=root, wrong="0" if root else "5e-07")
    (run,) = read("".join(prefix + line for line in log.splitlines(True)), "log").runs
    assert (run.bus, run.size, run.hosts, run.problems) == (round(bus, 2), 2**30, ("a", "b"), {})


WHOLE = [
    nccl(1),
    smi_xml("<fabric><state>Completed</state></fabric>"),
    links([UP, "<inactive>", "CRC Errors: 1"]),
    diag({"status": "Fail", "entity_id": 0, "warnings": [{"warning": "w"}]}),
    TABLE + "| memory | Fail |\n| | GPU0: Fail |\n| Warning: GPU0 | w |",
    "GPU 00000000:1A:00.0\n    Remapped Rows\n        Pending : Yes\n",
    xid(154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"),
]


@settings(deadline=None, max_examples=600)
@given(st.sampled_from(WHOLE), st.integers(0, 400), st.integers(0, 30), st.text(max_size=8))
def test_damage_gives_a_reading_or_a_plain_error(whole, start, lost, noise):
    with suppress(InputError):
        reading = read(whole[:start] + noise + whole[start + lost :], "damaged")
        assert reading.kinds
        assert all(each.count > 0 and each.describe() for each in reading.findings)


@pytest.mark.parametrize("stamp", STAMPS[1:])
def test_a_quiet_log_is_known_by_its_stamps(stamp):
    assert verdicts(f"{stamp}usb 1-1: new device\n") == {}


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (xid(63), "suspect"),
        (xid(94), "suspect"),
        (xid(137), "healthy"),
        (xid(9999), "suspect"),
        (xid(94, gpu="0000:01:00 GPU-I:05"), "suspect"),
        (xid(48, gpu="0000:01:00 GPU-I:01 GPU-CI:02"), "faulty"),
        ("[ 9.000000] mlx5_core 0000:08:00.0 mlx5_0: Port: 1 Link DOWN\n" * 2, "suspect"),
        (xid(149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 08"), "faulty"),
        (xid(145, "RLW_CTRL  Nonfatal XC0 i0 Link 00"), "healthy"),
        (xid(145, "pid=1, name=fatal, RLW_CTRL Nonfatal XC0 i0 Link 00"), "healthy"),
        (WHOLE[-1], "faulty"),
        (xid(154, "GPU recovery action changed from 0x1 (Reset) to 0x0 (None)"), "healthy"),
        ("NVRM: GPU 0000:91:00.0: GPU has fallen off the bus.", "faulty"),
        (SWITCH + "12020, egress sequence ID error", "faulty"),
        (SWITCH + "19084, Fatal, Link 3 heartbeat timeout", "faulty"),
        (SWITCH + "10004, Non-fatal, thermal event", "suspect"),
        (SWITCH + "12028, Non-fatal, Link 3\n" + (SWITCH + "12028, Data {0x0}\n") * 3, "healthy"),
        ((SWITCH + "12028, Non-fatal, Link 3\n") * 3, "suspect"),
        ("[ 9.000000] mlx5_core 0000:5e:00.0 ibp94s0: Link down", "healthy"),
        ("Aug 17 06:18:01 h d[5]: message repeated 4 times: [ ib0: Lost carrier]", "suspect"),
        ("[Feb 27 2025 15:10:02] [ERROR] [tid 1] NVLink training failed", "suspect"),
        ("[Feb 27 2025 15:10:02] [ERROR] [tid 1] detected NVSwitch fatal error 1", "faulty"),
        (nccl(1, wrong="3"), "faulty"),
        (nccl(1, wrong="1.04858e+06"), "faulty"),
        (nccl(1).replace("0 OK", "2 FAILED"), "faulty"),
        (nccl(1).partition("# Out")[0], "suspect"),
        ("n1: Test NCCL failure common.cu:958 'unhandled system error'", "suspect"),
        ("Unable to determine the device handle for GPU0000:1A:00.0: Unknown Error", "faulty"),
        ("Failed to initialize NVML: Driver/library version mismatch", "suspect"),
        (WHOLE[-2], "suspect"),
        (links([UP, UP], [UP, "12.5 GB/s"]), "suspect"),
        (links([UP, UP], [UP]), "suspect"),
        (links([UP], ["<inactive>"]), "faulty"),
        (links(["<inactive>"]), "suspect"),
        (links(["<inactive>"], model="NVIDIA A100 80GB PCIe"), "healthy"),
        (links(["Replay Errors: 0", "CRC Errors: 12"]), "suspect"),
        (links(["FEC Errors - 0: 99", "Tx packets: 9", "Symbol Errors: 1"]), "suspect"),
        (diag({"status": "Fail"}, name="Persistence Mode"), "suspect"),
        (diag({"status": "Warn"}), "suspect"),
        ("| Overall Health | Warning |\n| GPU | |\n| -> 0 | Warning |", "suspect"),
    ],
)
def test_grades(text, verdict):
    assert list(verdicts(text).values()) == [verdict]


def test_a_findings_description_is_not_itself_a_finding():
    (finding,) = read(xid(79), "log").findings
    assert verdicts(f"Aug 17 06:18:01 gpu-1 kubelet[5]: {finding.describe()}") == {}


def test_a_debug_line_may_split_a_row():
    log = nccl(431.5).replace(" 15749", "gpu-1:34:35 [0] NCCL INFO Launch mode Parallel\n 15749")
    assert read(log, "log").runs[0].bus == 431.5


def test_one_log_may_hold_several_runs():
    runs = read(nccl(10, ["a"]) + nccl(20, ["b"]), "log").runs
    assert [(run.hosts, run.bus) for run in runs] == [(("a",), 10), (("b",), 20)]


@pytest.mark.parametrize(
    ("path", "value", "verdict"),
    [
        ("ecc_errors/volatile/dram_uncorrectable", "2", "faulty"),
        ("ecc_errors/volatile/double_bit/total", "1", "faulty"),
        ("ecc_errors/aggregate/dram_uncorrectable", "2", None),
        ("ecc_errors/volatile/dram_correctable", "2", None),
        ("remapped_rows/remapped_row_failure", "Yes", "faulty"),
        ("remapped_rows/remapped_row_pending", "Yes", "suspect"),
        ("gpu_recovery_action", "Reboot", "faulty"),
        ("clocks_throttle_reasons/clocks_throttle_reason_hw_slowdown", "Active", "suspect"),
        ("clocks_event_reasons/clocks_event_reason_hw_slowdown", "Not Active", None),
        ("clocks_event_reasons/clocks_event_reason_sw_power_cap", "Active", None),
        ("fabric/state", "In Progress", "suspect"),
        ("fabric/status", "N/A", None),
        ("fabric/health/summary", "Unhealthy", "faulty"),
        ("fan_speed", "GPU is lost", "faulty"),
    ],
)
def test_nvidia_smi_fields(path, value, verdict):
    for tag in reversed(path.split("/")):
        value = f"<{tag}>{value}</{tag}>"
    found = [(gpu, grade) for (_, gpu), grade in verdicts(smi_xml(value)).items()]
    assert found == ([(GPU, verdict)] if verdict else [])


def test_a_narrow_bus_is_suspect():
    widths = "<max_link_width>16x</max_link_width><current_link_width>8x</current_link_width>"
    report = smi_xml(f"<link_widths>{widths}</link_widths>")
    assert verdicts(report) == {("pcie-width", GPU): "suspect"}


def test_xml_entities_are_never_expanded():
    report = smi_xml("<uuid>&a;</uuid>").replace("?>", '?><!DOCTYPE x [<!ENTITY a "text">]>')
    with pytest.raises(InputError, match="undefined entity"):
        read_xml(report)


def test_a_process_name_cannot_spoil_the_report():
    (gpu,) = read_xml(smi_xml("<processes><n>a & <b</n></processes><uuid>GPU-1</uuid>"))
    assert (gpu.address, gpu.fields) == (GPU, {"uuid": "GPU-1"})


@pytest.mark.parametrize(
    "text",
    [
        diag({"status": "Fail", "gpu_ids": "3", "warnings": "bad"}, key="DCGM GPU Diagnostic"),
        "$ dcgmi diag -j\n"
        + diag({"status": "Fail", "gpu_id": 3, "warnings": [{"warning": "bad"}]}),
        '{"iterations": [' + diag({"status": "Fail", "entity_id": 3, "warnings": ["bad"]}) + "]}",
        TABLE + "| memory | Pass - GPUs: 0, 1 |\n| | Fail - GPU: 3 |\n| Warning | bad |",
        TABLE + "| memory | Fail |\n| | GPU2: Pass |\n| | GPU3: Fail |\n| Warning: GPU3 | bad |",
    ],
)
def test_a_failed_diagnostic_in_each_layout(text):
    (finding,) = read(text, "diag").findings
    assert (finding.verdict, finding.describe()) == ("faulty", "dcgm memory on GPU 3: Fail. bad")


def test_a_failed_health_check_names_the_gpu_and_system():
    errors = {"children": {"NVLINK system": {"value": "Failure", "overflow": ["link", "down"]}}}
    gpus = {"children": {"2": {"value": "Failure", "children": {"Errors": errors}}}}
    body = {"Overall Health": {"value": "Failure"}, "GPU": gpus}
    (finding,) = read(json.dumps({"body": body, "header": ["Health Monitor Report"]}), "h").findings
    assert finding.describe() == "dcgm NVLINK system on GPU 2: Failure. link down"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (diag({"status": "Skip"}), "ran no test"),
        (diag({"status": "Fine"}), "not a status"),
        (diag({"result": "Pass"}), "missing required field `status`"),
        (diag({"status": "Pass"})[:-9], "not valid JSON"),
        ('{"DCGM Diagnostic": {"runtime_error": "no host engine"}}', "no host engine"),
        (smi_xml("<a>1</a>")[:-9], "cut short"),
        (smi_xml(), "no <gpu>"),
    ],
)
def test_a_report_that_says_nothing_is_an_error(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text, "report")
