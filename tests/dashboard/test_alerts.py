"""Each alert fires on its own trouble, and none on a busy, healthy cluster."""

import pytest
from monitoring import ALERTS, RULES, evaluate

Q = 'cluster_queue="team"'
SHAPE = '{topology="hall",level="rack",gpus="64"}'
QUICK = 'closeknit_decision_duration_seconds_bucket{le="0.1"}'
HEALTHY = {
    'closeknit_gpus{state="used"}': "800x120",
    'closeknit_gpus{state="free"}': "200x120",
    'closeknit_nodes{state="ready"}': "245x120",
    'closeknit_nodes{state="faulty"}': "5x120",
    QUICK: "0+100x120",
    'closeknit_decision_duration_seconds_bucket{le="10"}': "0+100x120",
    'closeknit_decision_duration_seconds_bucket{le="+Inf"}': "0+100x120",
    f'kueue_cluster_queue_status{{{Q},status="pending"}}': "0x120",
    f'kueue_pending_workloads{{{Q},status="inadmissible"}}': "3x120",
    f"closeknit_oldest_wait_seconds{{{Q}}}": "0+60x120",
    f"closeknit_free_slots{SHAPE}": "0x120",
    f"closeknit_stranded_gpus{SHAPE}": "100x120",
    f'closeknit_gang_timeouts_total{{{Q},stage="start"}}': "0x100 1x20",
    f"closeknit_stalled_gangs{{{Q}}}": "0x117 1x3",
    f'closeknit_lost_gpu_seconds_total{{{Q},reason="NodeFailures"}}': "0+600x120",
    f"closeknit_bandwidth_penalty_gpus{{{Q}}}": "40x120",
}
TROUBLE = {
    "CloseknitSlowDecisions": (QUICK, "0+90x120"),
    "CloseknitQueueInactive": ("kueue_cluster_queue_status", "1x120"),
    "CloseknitLongWait": ("closeknit_oldest_wait_seconds", "40000+60x120"),
    "CloseknitStrandedGPUs": ("closeknit_stranded_gpus", "200x120"),
    "CloseknitGangTimeouts": ("closeknit_gang_timeouts_total", "0x100 4x20"),
    "CloseknitGangStalled": ("closeknit_stalled_gangs", "0x110 1x10"),
    "CloseknitNodesOut": ('closeknit_nodes{state="faulty"}', "20x120"),
    "CloseknitLostWork": ("closeknit_lost_gpu_seconds_total", "0+20000x120"),
    "CloseknitPoorPlacement": ("closeknit_bandwidth_penalty_gpus", "200x120"),
}
FIRING = 'count by (alertname) (ALERTS{alertstate="firing"})'


def test_the_rules_are_valid_and_a_healthy_cluster_is_quiet(promtool, tmp_path):
    promtool("check", "rules", ALERTS)
    evaluate(promtool, tmp_path, HEALTHY, {FIRING: []}, [ALERTS])


@pytest.mark.parametrize("alert", [rule["alert"] for rule in RULES])
def test_an_alert_fires_alone(promtool, tmp_path, alert):
    series = {}
    if alert != "CloseknitDown":
        start, values = TROUBLE[alert]
        series = HEALTHY | {name: values for name in HEALTHY if name.startswith(start)}
    evaluate(promtool, tmp_path, series, {FIRING: [f'{{alertname="{alert}"}}']}, [ALERTS])
