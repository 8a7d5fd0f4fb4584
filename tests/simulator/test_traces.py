"""Every kind of trace, as its users really save it."""

import gzip
import io
import tarfile
from collections import Counter

import pytest
from replaying import hall

from closeknit import InputError
from closeknit.model import Mode
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK
from closeknit.simulator.setup import Request, prepare

HEADER = "name,submit,duration,pods,gpus_per_pod"
PLAIN = f"{HEADER}\ncafé,0,1234.5,2,4\nb,60,3600,1,1\n"


def facts(experiment):
    return [(job.gang.key, job.submit, job.duration, job.gang.gpus) for job in experiment.jobs]


def tarred(**files):
    with tarfile.open(fileobj=(saved := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{name}.csv")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return saved.getvalue()


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r").encode("cp1252"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        gzip.compress(PLAIN.encode()),
        "sep=;\n" + PLAIN.replace(",", ";").replace("1234.5", "1.234,5").replace("3600", "3.600"),
        f'March,,,,\n,,,,\n{HEADER},,\n"café",0,"1,234.50",2.0,4,,\n,,,,\nb, 60, 1:00:00, 1, 1\n',
        "GPUs per pod,Pods,Duration (s),Submit,Name\n1,1,3.6E+03,60,b\n4,2,1234.5,0,café\n",
        f"{HEADER}\ncafé,0,20m34.5s,2,4\n# old,0,1,1,1\nb,1m,0 days 01:00:00,1,1\n",
        f"{PLAIN}Total,60,4834.5,3,5\n",
        tarred(one=f"{HEADER}\nb,60,3600,1,1", two=f"{HEADER}\ncafé,0,1234.5,2,4"),
    ],
    ids=range(11),
)
def test_every_way_of_saving_gives_the_same_jobs(desk, saved):
    assert facts(desk.experiment(hall(), saved)) == [("café", 0, 1234.5, 8), ("b", 60, 3600, 1)]


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "cp1252"), ("", "utf-8"), ("", "utf-16-le"), ("", "utf-16-be")]
    + [("\ufeff", f"utf-{form}") for form in ("8", "16-le", "16-be", "32-le", "32-be")],
)
def test_a_name_is_read_as_it_was_saved(desk, mark, encoding):
    names = ["a", "é", "ÅÄÖ", "€5", "Müller\u2013œuvre"] + ["訓練🚀"] * (encoding != "cp1252")
    for name in names:
        for title, ending in (("", ""), ("BMW cluster\n", "\n")):
            text = f"{mark}{title}submit,duration,pods,gpus_per_pod,name\n0,1,1,1,{name}{ending}"
            assert facts(desk.experiment(hall(), text.encode(encoding))) == [(name, 0, 1, 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_be_far_down(desk, encoding):
    text = HEADER + "\n# a comment" * 50_000 + "\ncafé,0,1,1,1\n"
    assert facts(desk.experiment(hall(), text.encode(encoding))) == [("café", 0, 1, 1)]


def test_a_byte_that_windows_1252_lacks_spoils_only_its_character(desk):
    saved = HEADER.encode() + b"\ncaf\xe9\x81,0,1,1,1\n"
    assert facts(desk.experiment(hall(), saved)) == [("café\ufffd", 0, 1, 1)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{HEADER}\na,0,1,1,1\n\nb,0,soon,1,1", "line 4, column duration: 'soon' is not a number"),
        (f"{HEADER}\na,0,NaN,1,1", "line 2, column duration: 'NaN' is not a number"),
        (f"{HEADER}\na,0,1e999,1,1", "line 2, column duration: '1e999' is too large"),
        (f"{HEADER}\na,-1,1,1,1", "line 2, column submit: '-1' is below 0"),
        (f"{HEADER}\na,01/02/2026,1,1,1", "line 2, column submit: '01/02/2026' could have"),
        (f"{HEADER}\na,13/1/2026,1,1,1\nb,1/13/2026,1,1,1", "'13/1/2026' could have its day"),
        (f"{HEADER}\na,2026-02-30,1,1,1", "line 2, column submit: '2026-02-30' is not seconds"),
        (f"{HEADER}\na,2026-01-31,1,1,1\nb,9:00:00,1,1,1", "is seconds, and line 2 has a date"),
        (f"{HEADER}\na,0,1,0,1", "line 2, column pods: '0' is below 1"),
        (f"{HEADER}\na,0,1,1,0.5", "line 2, column gpus_per_pod: '0.5' is not a whole number"),
        (f"{HEADER}\na,0,1,1", "line 2, column gpus_per_pod: it has no value"),
        (f"{HEADER}\na,0,1,5,1,1", "line 2: it has 6 cells"),
        (f"{HEADER}\na,0,1,1,1\na,0,1,1,1", "line 3, column name: 'a' is the name of an earlier"),
        (f"{HEADER},comm_fraction\na,0,1,1,1,30", "column comm_fraction: '30' is above 1"),
        (f"{HEADER},required,preferred\na,0,1,1,1,x,y", "column preferred: required is also"),
        (f"{HEADER},slice_level,slice_size\na,0,1,3,1,x,2", "column slice_size: 2 does not divide"),
        (f"{HEADER},pods\na,0,1,1,1,1", "line 1: column pods is there twice"),
        (HEADER.replace(",", ";") + "\na;0;1,234;1;1", "'1,234' could be a fraction or thousands"),
        ("name,submit,pods,gpus_per_pod\na,0,1,1", "line 1: the header lacks column duration"),
        ("JobID|JobName|Partition|State\n1|x|p|COMPLETED", "run sacct -P"),
        (HEADER, "it holds no job"),
        ("", "there is no header"),
        (b"PK\x03\x04...", "save the sheet as CSV"),
    ],
)
def test_a_bad_trace_is_named_by_file_line_and_column(desk, text, said):
    with pytest.raises(InputError) as error:
        desk.experiment(hall(), text)
    assert str(error.value).startswith(str(desk.folder / "trace")) and said in str(error.value)


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-01-02 09:05:00 UTC", "1768348800"),
        ("2026/1/2 9:05", "2026/1/14"),
        ("1/2/2026 9:05 AM", "1/14/2026 12:00 AM"),
        ("02/01/2026 09:05", "14/01/2026 00:00"),
        ("02.01.2026 09:05:00", "2026-01-14T01:00:00+01:00"),
    ],
)
def test_dates_are_read_as_each_countrys_spreadsheets_save_them(desk, dates):
    experiment = desk.experiment(hall(), f"{HEADER}\na,{dates[0]},1,1,1\nb,{dates[1]},1,1,1")
    assert [job.submit for job in experiment.jobs] == [1767344700, 1768348800]


def test_dates_that_lost_their_format_are_pointed_out(desk):
    (warning,) = desk.experiment(hall(), f"{HEADER}\na,46035.375,1,1,1\nb,46054,1,1,1").warnings
    assert "46035.375" in warning and "look like a spreadsheet's dates" in warning


@pytest.mark.parametrize(
    ("submits", "warned"),
    [
        (["46035"], True),
        (["44000.5", "46035.25"], True),
        (["41000", "50000"], False),
        ("09", False),
    ],
)
def test_serials_are_pointed_out_whatever_their_span_and_stay_seconds(desk, submits, warned):
    rows = (f"j{number},{submit},1,1,1" for number, submit in enumerate(submits))
    experiment = desk.experiment(hall(), "\n".join([HEADER, *rows]))
    assert [job.submit for job in experiment.jobs] == [*map(float, submits)]
    assert bool(experiment.warnings) == warned


@pytest.mark.parametrize(
    "written",
    [
        "5 Jan 2026 15:00",
        "05-Jan-26 15:00:00",
        "2026-JAN-05 15:00",
        "January 5, 2026 3:00\u202fPM",
        "Jan. 5th, 2026 at 3pm",
        "Mon, 05 Jan 2026 15:00:00 GMT",
        "Mon Jan  5 15:00:00 UTC 2026",
        "Mon Jan 05 2026 17:00:00 GMT+0200",
    ],
)
def test_a_date_may_name_its_month(desk, written):
    experiment = desk.experiment(hall(), f'{HEADER}\na,"{written}",1,1,1\nb,2026-01-05 15:00,1,1,1')
    assert [job.submit for job in experiment.jobs] == [1767625200] * 2


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("5-Jan", "lacks its day or its year"),
        ("Jan 2026", "lacks its day or its year"),
        ("5 Jan 2026 15:00 CST", "names the time zone CST"),
        ("31 Feb 2026", "is not seconds"),
        ("maybe", "is not seconds"),
    ],
)
def test_a_date_that_would_need_a_guess_is_refused(desk, written, problem):
    with pytest.raises(InputError, match=f"line 2, column submit: .* {problem}"):
        desk.experiment(hall(), f"{HEADER}\na,{written},1,1,1")


def test_a_job_keeps_to_its_flavor_even_where_an_earlier_one_has_room(desk):
    cluster = hall()
    flavors = cluster[-2]["spec"]["resourceGroups"][0]["flavors"]
    flavors.append(flavors[0] | {"name": "h100"})
    node = objects.node("old", {"gpu": "h100"})
    node["spec"] = {"taints": [{"key": "example.com/h100", "effect": "NoSchedule"}]}
    cluster += [node, objects.kueue("ResourceFlavor", "h100", spec={"nodeLabels": {"gpu": "h100"}})]
    named = {"a": f"{objects.FLAVOR},", "b": "h100,", "c": "h100,", "d": f"a100,{RACK}"}
    rows = [f"{name},0,9,1,4,ann,{rest}" for name, rest in named.items()]
    trace = "\n".join([f"{HEADER},user,flavor,required", *rows])
    experiment = desk.experiment(cluster, trace)
    assert {job.gang.user for job in experiment.jobs} == {"ann"}
    (warning,) = (each for each in experiment.warnings if "ResourceFlavor" in each)
    assert "a100 does not exist, so 1 job that ran on it may run on any flavor" in warning
    starts = {e["job"]: e for e in desk.replay(cluster, trace)[1] if e["event"] == "start"}
    assert starts["b"]["nodes"] == starts["c"]["nodes"] == ["old"] != starts["a"]["nodes"]
    assert (starts["c"]["time"], "d" in starts) == (9, True)


def test_a_misspelt_column_is_pointed_out(desk):
    (warning,) = desk.experiment(hall(), f"{HEADER},priorty\na,0,1,1,1,5").warnings
    assert warning.endswith("column 'priorty' is not used; did you mean priority?")


def test_sizes_become_pods_that_suit_the_nodes(desk):
    itp = "job_id,submission_time,duration,num_gpu\na,0,5,2\nb,10,5,8\nc,30,5,12\nTotal,40,15,22"
    experiment = desk.experiment(hall(2), itp, speed_up=2)
    shapes = [job.gang.pod_sets[0] for job in experiment.jobs]
    assert [(each.count, each.topology.mode, each.topology.level) for each in shapes] == [
        (1, Mode.REQUIRED, RACK),
        (2, Mode.REQUIRED, RACK),
        (3, Mode.PREFERRED, RACK),
    ]
    assert [job.submit for job in experiment.jobs] == [0, 5, 15]


def test_philly_and_kalos_are_told_by_their_headers(desk):
    philly = "timestamp,duration,num_gpus,gpu_time,cluster\n1970-01-02 00:00:00,66.0,8,528,vc1\n"
    assert facts(desk.experiment(hall(), philly)) == [("line-2", 86400, 66, 8)]
    kalos = "job_id,arrival_time,num_iteration,iteration_computing_time,gpu_workers,gpu_per_worker"
    assert facts(desk.experiment(hall(), f"{kalos}\n7,313.0,156,0.5,2,8.0")) == [("7", 313, 78, 16)]


@pytest.mark.parametrize(
    ("name", "jobs", "gpu_hours"),
    [
        ("acme-kalos-completed.csv", 319, 456_843),
        ("philly.csv", 82_247, 978_078),
        ("itp-raw-traces.tar.gz", 69_351, 1_632_720),
    ],
)
def test_the_public_traces_have_their_published_totals(shared, name, jobs, gpu_hours):
    experiment = prepare(Request(str(shared / "data/traces" / name), preset="nvl72:1"))
    trace = experiment.summary([]).trace
    assert (trace.jobs, round(trace.gpu_hours)) == (jobs, gpu_hours)


SACCT = """\
JobID|JobName|Partition|Submit|Start|End|Elapsed|State|AllocTRES|Timelimit
1|say "hi|gpu|1970-01-01T00:01:00|1970-01-01T01:00:00|1970-01-02T02:00:00|1-01:00:00|COMPLETED|\
cpu=8,gres/gpu:h100=8,gres/gpu=8,node=2|2-00:00:00
1.batch|batch||1970-01-01T00:01:00|||1-01:00:00|COMPLETED|gres/gpu=4,node=1|
2_7|array|gpu|1970-01-01T00:02:00|1970-01-01T01:00:00|1970-01-01T01:10:20|10:20|TIMEOUT|\
gres/gpu:a100=2,gres/gpumem=0,node=2|10:00
3|cpu|cpu|1970-01-01T00:03:00|1970-01-01T01:00:00|1970-01-01T01:00:09|00:00:09|FAILED|cpu=1|UNLIMITED
4|live|gpu|1970-01-01T00:04:00|1970-01-01T01:00:00|Unknown|00:05:00|RUNNING|gres/gpu=1|UNLIMITED
5|gone|gpu|1970-01-01T00:05:00|None|1970-01-01T00:06:00|00:00:00|CANCELLED by 7||Partition_Limit
"""


def test_sacct_gives_the_gpu_jobs_that_ran_and_counts_the_rest(desk):
    experiment = desk.experiment([*hall(), *objects.queue("gpu", 8)], SACCT)
    assert facts(experiment) == [("1", 60, 90000, 8), ("2_7", 120, 600, 2)]
    gangs = [job.gang for job in experiment.jobs]
    assert [(g.queue, g.pod_sets[0].count, g.time_limit) for g in gangs] == [
        ("gpu", 2, 172800),
        ("gpu", 2, 600),
    ]
    left_out = [warning.partition("1 job left out: ")[2] for warning in experiment.warnings]
    assert left_out == ["never ran", "no GPUs", "not finished"]


def test_a_dump_gives_finished_jobs_and_workloads_as_they_were_submitted(desk):
    def at(minute):
        return f"1970-01-01T00:{minute:02}:00Z"

    def condition(kind, minute):
        return {"type": kind, "status": "True", "lastTransitionTime": at(minute)}

    def dumped(made, created, **status):
        made["metadata"]["creationTimestamp"] = at(created)
        return made | {"status": status}

    done = objects.job("done", 2, queue="q", required=RACK, priority_class="high")
    pod_sets = [{"name": "main", "count": 1, "template": done["spec"]["template"]}]
    bare = objects.kueue("Workload", "bare", spec={"queueName": "q", "podSets": pod_sets})
    dump = [
        objects.kueue("WorkloadPriorityClass", "high", value=100),
        dumped(done, 1, startTime=at(5), succeeded=2, conditions=[condition("Complete", 15)]),
        dumped(objects.job("failed"), 2, startTime=at(2), conditions=[condition("Failed", 3)]),
        dumped(bare, 3, conditions=[condition("QuotaReserved", 4), condition("Finished", 9)]),
        dumped(objects.job("live", queue="q"), 4, startTime=at(4)),
    ]
    experiment = prepare(Request(desk.save("jobs", dump), [desk.save("cluster.json", hall())]))
    assert facts(experiment) == [
        ("default/done", 60, 600, 8),
        ("default/failed", 120, 60, 4),
        ("default/bare", 180, 300, 4),
    ]
    first = experiment.jobs[0].gang
    assert (first.priority, first.pod_sets[0].topology.level) == (100, RACK)
    assert experiment.warnings[0].endswith("1 job left out: not finished")
    assert experiment.run(experiment.variants[0]).figures.finished == 3


def test_a_dumped_workloads_wait_is_not_taken_for_its_run(desk):
    def finished(name, **conditions):
        pod_sets = [{"name": "main", "count": 1, "template": objects.job("j")["spec"]["template"]}]
        made = objects.kueue("Workload", name, spec={"queueName": "q", "podSets": pod_sets})
        made["metadata"]["creationTimestamp"] = "1970-01-01T00:00:00Z"
        states = [
            {"type": kind, "status": status, "lastTransitionTime": f"1970-01-01T0{hour}:00:00Z"}
            for kind, (status, hour) in (conditions | {"Finished": ("True", 9)}).items()
        ]
        return made | {"status": {"conditions": states}}

    dump = [
        finished("never", QuotaReserved=("False", 0)),
        finished("checked", QuotaReserved=("True", 1), Admitted=("True", 8)),
    ]
    experiment = prepare(Request(desk.save("jobs", dump), [desk.save("cluster.json", hall())]))
    assert facts(experiment) == [("default/checked", 0, 3600, 4)]
    assert "1 job left out" in experiment.warnings[0]


def test_the_generator_follows_its_seed_and_its_load():
    def generated(options):
        return prepare(Request(f"generate:{options}", preset="leaf-spine"))

    experiment = generated("jobs=2000,load=0.5")
    assert facts(experiment) == facts(generated("jobs=2000,load=0.5"))
    assert facts(experiment) != facts(generated("jobs=2000,load=0.5,seed=2"))
    assert experiment.summary([]).trace.load == pytest.approx(0.5, abs=0.04)
    assert Counter(job.gang.queue for job in experiment.jobs).keys() == {"lab", "prod"}
    with pytest.raises(InputError, match="unknown field `job`"):
        generated("job=5")


def sacct(*rows, header="JobID|JobName|Submit|Elapsed|AllocTRES|Timelimit"):
    plain = "|x" * (header.count("|") - 5)
    return "\n".join([header, f"1|a|1970-01-01T00:01:00|01:00|gres/gpu=4|{plain}", *rows])


@pytest.mark.parametrize("name", ["eval|ablation", "|||", "a|1970-01-01T00:09:00"])
def test_a_bar_in_a_slurm_jobs_name_moves_no_column(desk, name):
    experiment = desk.experiment(hall(), sacct(f"2|{name}|1970-01-01T00:02:00|02:00|gres/gpu=2|"))
    assert facts(experiment) == [("1", 60, 60, 4), ("2", 120, 120, 2)]
    assert not experiment.warnings


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (sacct("2|b|1970-01-01T00:02:00|INVALID|gres/gpu=2|"), "line 3, column elapsed"),
        (sacct("2|b|Unknown|02:00|gres/gpu=2|"), "line 3, column submit"),
        (sacct("2|two", "lines|1970-01-01T00:02:00|02:00|gres/gpu=2|"), "line 3: it has 2 cells"),
        (
            sacct(
                "2|b|1970-01-01T00:02:00|02:00|gres/gpu=2||a100|h100",
                header="JobID|JobName|Submit|Elapsed|AllocTRES|Timelimit|Constraints",
            ),
            "line 3: it has 8 cells",
        ),
    ],
)
def test_an_odd_row_of_sacct_costs_a_warning(desk, text, said):
    experiment = desk.experiment(hall(), text)
    assert facts(experiment) == [("1", 60, 60, 4)]
    (warning,) = experiment.warnings
    assert "left out as unreadable" in warning and said in warning
