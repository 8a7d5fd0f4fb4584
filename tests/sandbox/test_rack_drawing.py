from closeknit.model.cluster import BoundPod, Node
from closeknit.model.values import FrozenMap
from closeknit.views.racks import draw_racks

LEVELS = ("block", "rack")


def rack(block, name, size, **state):
    labels = FrozenMap(block=block, rack=name)
    room = FrozenMap({"nvidia.com/gpu": 4})
    return [Node(f"{block}{name}n{slot:02}", labels, room, **state) for slot in range(size)]


def pod(node, gang, gpus=4):
    return BoundPod(f"{gang}-{node.name}", node.name, FrozenMap({"nvidia.com/gpu": gpus}), gang)


def test_every_state_of_a_node_reads_without_colour():
    nodes = rack("b1", "r1", 6)
    pods = [
        pod(nodes[0], "big"),
        pod(nodes[1], "big"),
        pod(nodes[2], "small", 1),
        pod(nodes[3], "small", 1),
        pod(nodes[3], "big", 2),
        pod(nodes[4], None),
        pod(nodes[5], "cpu-only", 0),
    ]
    unlabelled = Node("stray", FrozenMap(rack="r1"), FrozenMap())
    hall = [*rack("b2", "r1", 2, cordoned=True), unlabelled, *reversed(nodes)]
    assert draw_racks(hall, pods, LEVELS, width=70).plain.splitlines() == [
        "b1/r1 AAb+#.  8 GPUs free",
        "b2/r1 xx      0 GPUs free",
        "A big (10 GPUs)    B small (2 GPUs)    lower case: partly used",
        "# other work    + shared    x not ready or cordoned    . free",
    ]


def test_gangs_keep_the_letters_that_they_are_given():
    nodes = rack("b1", "r1", 2)
    pods = [pod(nodes[0], "new"), pod(nodes[1], "old")]
    drawing = draw_racks(nodes, pods, LEVELS, letters={"ended": "A", "old": "C"}).plain
    assert " BC " in drawing
    assert "ended" not in drawing


def test_small_gangs_too_many_for_the_alphabet_are_other_work():
    nodes = rack("b1", "r1", 28)
    pods = [pod(node, f"job-{max(slot, 1)}") for slot, node in enumerate(nodes)]
    assert f" AA{'#' * 26} " in draw_racks(nodes, pods, LEVELS).plain


def test_a_large_hall_is_drawn_in_columns_that_fit():
    nodes = [node for number in range(24) for node in rack("b1", f"r{number:02}", 18)]
    *rows, _key = draw_racks(nodes, [], LEVELS, width=80).plain.splitlines()
    assert [row.count("72 GPUs free") for row in rows] == [2] * 12
    assert max(map(len, rows)) <= 80


def test_names_are_neither_markup_nor_escape_codes():
    nodes = rack("[red]", "\x1b[2J", 1)
    drawing = draw_racks(nodes, [pod(nodes[0], "[bold]\x1b[0m")], LEVELS).plain
    assert "\x1b" not in drawing
    assert "[red]" in drawing
    assert "[bold]" in drawing
