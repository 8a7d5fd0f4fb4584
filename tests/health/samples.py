"""Small outputs in the forms that NVIDIA's tools print."""

import json

from closeknit.health.scan import read


def xid(code, detail="pid=7, name=python, detail", gpu="0000:91:00"):
    return f"NVRM: Xid (PCI:{gpu}): {code}, {detail}"


def verdicts(text):
    """By code and device."""
    return {(each.code, each.device): each.verdict for each in read(text, "sample").findings}


def nccl(bus, hosts=("n1",), model="NVIDIA H100", wrong="0", root=True):
    ranks = [
        f"#  Rank {rank:2} Group  0 Pid 77 on {host:>10} device  0 [0000:19:00] {model}"
        for rank, host in enumerate(hosts)
    ]
    column = "      -1" * root
    return "\n".join(
        [
            "# nThread 1 nGpus 1 minBytes 8 maxBytes 1073741824 step: 2(factor)",
            *ranks,
            f"           8     2  float  sum{column}  13.67  0.00  0.01  0  13.03  0.00  0.00  0",
            f"  1073741824 4 float sum{column} 15749 68.18 {bus:.2f} {wrong} 15754 1.50 2.50 0",
            "# Out of bounds values : 0 OK",
            "# Avg bus bandwidth    : 159.151\n",
        ]
    )


def smi_xml(*gpus):
    body = "".join(
        f'<gpu id="00000000:{number + 0x1A:X}:00.0">{fields}</gpu>'
        for number, fields in enumerate(gpus)
    )
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>{body}</nvidia_smi_log>\n'


def links(*gpus, model="NVIDIA H100 80GB HBM3"):
    """Each GPU is a list of what its links say."""
    return "".join(
        f"GPU {number}: {model} (UUID: GPU-{number})\n"
        + "".join(f"\t Link {link}: {text}\n" for link, text in enumerate(gpu))
        for number, gpu in enumerate(gpus)
    )


def diag(*results, name="memory", key="DCGM Diagnostic"):
    tests = [{"name": name, "results": results}]
    return json.dumps({key: {"test_categories": [{"category": "Hardware", "tests": tests}]}})
