"""Small inputs, as the tools print them, and ways to read an import's answer."""

from collections import defaultdict

LEAF, SPINE = "closeknit.dev/leaf", "closeknit.dev/spine"


def ibnetdiscover(hosts, uplinks=()):
    """`hosts` maps an adapter's description to its switch. `uplinks` are pairs of switches."""
    switches = sorted({*hosts.values(), *(name for pair in uplinks for name in pair)})
    guid = {name: f"{number:016x}" for number, name in enumerate([*switches, *hosts], 1)}
    lines = []
    for name in switches:
        lines.append(f'Switch\t65 "S-{guid[name]}"\t\t# "MF0;{name}:MQM9700/U1" base port 0 lid 1')
        for text in (text for text, switch in hosts.items() if switch == name):
            lines.append(
                f'[1][ext 3]\t"H-{guid[text]}"[1]({guid[text]}) \t\t# "{text}" lid 2 4xNDR'
            )
        for upper in (upper for lower, upper in uplinks if lower == name):
            lines.append(f'[33]\t"S-{guid[upper]}"[1]\t\t# "MF0;{upper}:MQM9700/U1" lid 3 4xNDR')
    return "\n".join(lines)


def rails(groups=("a", "b"), hosts=3, count=4):
    """Rail r of host a1 hangs on leaf `a-r`."""
    return {
        f"{group}{host} mlx5_{rail}": f"{group}-{rail}"
        for group in groups
        for host in range(1, hosts + 1)
        for rail in range(count)
    }


def smi(clique, state="Completed"):
    fields = f"<state>{state}</state><cliqueId>{clique}</cliqueId><clusterUuid>ab</clusterUuid>"
    return (
        f'<nvidia_smi_log><gpu id="0000:1A:00.0"><fabric>{fields}</fabric></gpu></nvidia_smi_log>'
    )


def groups(answer, depth=None):
    """The hosts of each domain, of the narrowest level by default."""
    found = defaultdict(list)
    for host, labels in sorted(answer["nodes"].items()):
        found[tuple(labels[level] for level in answer["levels"][:depth])].append(host)
    return sorted(found.values())


def sizes(answer, depth=None):
    return sorted(map(len, groups(answer, depth)))


def warned(answer):
    return "\n".join(answer["warnings"])
