"""Writes the examples' long lists of nodes, Jobs and pods: `python examples/generate.py`."""

from pathlib import Path

from closeknit.sandbox.story import churned

LIST = """\
# Written by generate.py. `<<` copies the first item, so each line holds only what differs.
apiVersion: v1
kind: List
items:
"""

FIRST_NODE = """\
- &node
  apiVersion: v1
  kind: Node
  metadata: {metadata}
  status:
    allocatable: {{cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "{gpus}"}}
    conditions: [{{type: Ready, status: "True"}}]
"""

FIRST_JOB = """\
- &job
  apiVersion: batch/v1
  kind: Job
  metadata:
    name: lab-1
    labels: &queue {kueue.x-k8s.io/queue-name: labs}
    annotations: &checkpoints {closeknit.dev/checkpoint-interval: 30m}
  spec:
    template:
      spec:
        restartPolicy: Never
        containers:
        - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 4}}}
"""

FIRST_POD = """\
- &pod
  apiVersion: v1
  kind: Pod
  metadata: {{name: lab-1-0, labels: {{job-name: lab-1}}}}
  spec:
    nodeName: {node}
    containers: &containers
    - {{name: main, image: example.com/trainer, resources: {{limits: {{nvidia.com/gpu: 4}}}}}}
  status: {{phase: Running, startTime: "2025-01-01T09:00:00Z"}}
"""


def slots(prefix, racks, racks_per_block):
    """The block, rack and name of each node."""
    return [
        (f"{prefix}{rack // racks_per_block + 1}", name, f"{prefix}-{name}-n{slot:02}")
        for rack in range(racks)
        for name in [f"r{rack + 1:02}"]
        for slot in range(1, 19)
    ]


def nodes(comment, pool, chosen, gpus=4, levels=("block", "rack")):
    lines, named = [], set()
    for block, rack, name in chosen:
        shared = f"<<: *{rack}"
        if rack not in named:
            named.add(rack)
            place = f"example.com/{levels[0]}: {block}, example.com/{levels[1]}: {rack}"
            shared = f"<<: &{rack} {{example.com/pool: {pool}, {place}}}"
        metadata = f"{{name: {name}, labels: {{kubernetes.io/hostname: {name}, {shared}}}}}"
        later = f"- {{<<: *node, metadata: {metadata}}}\n"
        lines.append(later if lines else FIRST_NODE.format(metadata=metadata, gpus=gpus))
    return f"# {comment}\n{LIST}{''.join(lines)}"


def jobs(count):
    later = "".join(
        f"- {{<<: *job, metadata: {{name: lab-{n}, labels: *queue, annotations: *checkpoints}}}}\n"
        for n in range(2, count + 1)
    )
    return f"# {count} experiments of 4 GPUs, all within their quota.\n{LIST}{FIRST_JOB}{later}"


def pods(names):
    later = "".join(
        f"- {{<<: *pod, metadata: {{name: lab-{n}-0, labels: {{job-name: lab-{n}}}}}, "
        f"spec: {{nodeName: {node}, containers: *containers}}, "
        f'status: {{phase: Running, startTime: "2025-01-01T09:{n * 7 % 60:02}:00Z"}}}}\n'
        for n, node in enumerate(names[1:], 2)
    )
    comment = "Where the experiments run, for `plan`. kubectl skips subfolders, and Jobs make pods."
    return f"# {comment}\n{LIST}{FIRST_POD.format(node=names[0])}{later}"


def main():
    busy, idle = churned(slots("big", 24, 4))
    domains = [
        (f"row{1 + (size > 7)}", f"of{size}", f"fabric-of{size}-n{slot:02}")
        for size in (6, 7, 8, 12)
        for slot in range(1, size + 1)
    ]
    files = {
        "topology-policy/1-nodes.yaml": nodes(
            "NVLink domains of 6, 7, 8 and 12 nodes.", "fabric", domains, 8, ("row", "nvlink")
        ),
        "nvl72/1-nodes.yaml": nodes(
            "Four NVL72 racks of 18 nodes with 4 GPUs, in two blocks.", "nvl72", slots("nvl", 4, 2)
        ),
        "defragmentation/2-busy-nodes.yaml": nodes(
            "A random 70% of the hall's nodes, which the experiments fill.", "big-hall", busy
        ),
        "defragmentation/3-experiments.yaml": jobs(len(busy)),
        "defragmentation/running/pods.yaml": pods([name for _, _, name in busy]),
        "defragmentation/4-idle-nodes.yaml": nodes("The other 30%.", "big-hall", idle),
    }
    for name, text in files.items():
        (Path(__file__).parent / name).write_text(text)


if __name__ == "__main__":
    main()
