"""What the dashboard's Usage page reads, from each kind of database."""

from past import at, finished, seen, workload, write

from closeknit.dashboard.usage import read_usage_query
from closeknit.dashboard.usage_reader import read_usage


def test_steps_and_finished_jobs_for_all_namespaces_and_for_one(address):
    train, tune = workload("train"), workload("tune", namespace="lab")
    write(address, [seen(finished(train, 20, 26), 26), seen(finished(tune, 27, 28), 28)], until=30)

    def read(namespace="", **query):
        report = read_usage(address, read_usage_query(query, at(30), namespace))
        steps = {team.name: team.steps[-2:] for team in report.teams}
        return steps, [job.ref for job in report.finished]

    assert read() == ({"team": [32, 24]}, ["lab/tune", "default/train"])
    assert read("lab") == ({"lab": [0, 8]}, ["lab/tune"])
    assert read(find="T/TR")[1] == ["default/train"]
    assert read("lab", find="train")[1] == read(find="t_ne")[1] == []
