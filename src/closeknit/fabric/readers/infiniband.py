"""Reads `ibnetdiscover`'s topology file, with or without `--grouping`, or its `--ports` report."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from closeknit.fabric.reading import Reading
from closeknit.fabric.switches import distances, neighbours, place_hosts
from closeknit.model.text import listing, plural

_ID = r'"([SHR]-[0-9a-fA-F]+)"'
_DEVICE = re.compile(rf'(?:Switch|Ca|Hca|Rt)\s+\d+\s+{_ID}(?:\s*#\s*"(.*)")?')
_PORT = re.compile(rf'\[\d+\][^"]*{_ID}[^"]*(?:"(.*)")?')
_END = r"(SW|CA|RT)\s+\d+\s+\d+\s+0x([0-9a-fA-F]+)"
_CABLE = re.compile(rf"{_END}\s.*?- {_END}\s+\( '(.*)' - '(.*)' \)")
_NO_CABLE = re.compile(
    rf"$|#|(vendid|devid|[a-z]*guid)=|(Non-)?Chassis |Hostname: |{_END}\s[^-(]*('.*')?$"
)
"""The other lines of a dump: comments, a device's ids, chassis headings and unused ports."""
_PREFIXES = {"SW": "S", "CA": "H", "RT": "R"}
_IN_A_SWITCH = re.compile(r"Aggregation Node|SHARP", re.IGNORECASE)
_FACTORY_NAME = re.compile(
    r"\s*$|(MT\d{4,5}|HCA-\d+|mlx\d_\d+|hfi1_\d+|qib\d+|QLogic|NVIDIA|Intel|BlueField\S*)(\s|$)"
    r"|ConnectX|.*Mellanox Technologies"
)
_DEFAULT_HOSTS = ("localhost", "localhost.localdomain", "ubuntu", "debian", "(none)")
_RDMA_DEVICE = re.compile(r"(mlx\d|hfi1)_\w+|(ib|roce)[a-zP]\w+")


@dataclass
class _Subnet:
    descriptions: dict[str, str] = field(default_factory=dict)
    """By identifier, such as S-2c5eab0300b87b40."""
    listed: set[str] = field(default_factory=set)
    """The devices that have an entry of their own."""
    cables: set[tuple[str, str]] = field(default_factory=set)
    unread: list[str] = field(default_factory=list)
    """The numbers of the lines that were not understood."""

    def note(self, device: str, description: str | None) -> str:
        self.descriptions[device] = self.descriptions.get(device) or description or ""
        return device

    def of(self, prefix: str) -> dict[str, str]:
        return {key: text for key, text in self.descriptions.items() if key[0] == prefix}


def recognises(lines: list[str]) -> bool:
    return any(_DEVICE.match(line) or _CABLE.match(line) for line in lines)


def read(lines: list[str]) -> Reading:
    subnet, reading = _parse(lines), Reading("ibnetdiscover")
    names = _switch_names(subnet.of("S"))
    near = neighbours(subnet.cables)
    adapters = {key: text for key, text in subnet.of("H").items() if not _IN_A_SWITCH.search(text)}
    uplinks = {key: {names[other] for other in near[key] if other in names} for key in adapters}
    links = {(names[a], names[b]) for a, b in subnet.cables if a in names and b in names}
    leaves = _leaves(Counter(switch for each in uplinks.values() for switch in each), links)
    attached = _hosts(adapters, uplinks, reading)
    hosts = len(attached)
    _screen(attached, leaves, reading)
    tiers = distances(leaves, neighbours(links))
    place_hosts(attached, [link for link in links if link[0] in tiers], tiers, reading)
    _drop_idle_tiers(reading)
    reading.report(
        "The dump may be cut short, as these switches have no entry of their own",
        (names[key] for key in names.keys() - subnet.listed),
    )
    if subnet.unread:
        reading.warnings.append(f"Skipped lines that are not understood: {listing(subnet.unread)}")
    if not names:
        reading.warnings.append("There is no switch: run ibnetdiscover on a host with a live link")
    inside = len(subnet.of("H")) - len(adapters)
    unnamed = sum(bool(_FACTORY_NAME.match(text)) for text in adapters.values())
    reading.summary = (
        f"{plural(len(names), 'switch')} ({plural(len(leaves), 'leaf')}, "
        f"{len(names) - len(leaves)} above them); {plural(len(adapters) + inside, 'adapter')} "
        f"({inside} inside switches, {unnamed} unnamed, {len(adapters) - unnamed} named); "
        f"{plural(hosts, 'host name')}"
    )
    return reading


def _parse(lines: list[str]) -> _Subnet:
    subnet, current = _Subnet(), None
    for number, line in enumerate(lines, 1):
        if match := _DEVICE.match(line):
            current = subnet.note(match[1], match[2])
            subnet.listed.add(current)
        elif current and (match := _PORT.match(line)):
            subnet.cables.add((current, subnet.note(match[1], match[2])))
        elif match := _CABLE.match(line):
            one = subnet.note(f"{_PREFIXES[match[1]]}-{match[2]}", match[5])
            subnet.cables.add((one, subnet.note(f"{_PREFIXES[match[3]]}-{match[4]}", match[6])))
            subnet.listed.add(one)
        elif not _NO_CABLE.match(line):
            subnet.unread.append(str(number))
    return subnet


def _switch_names(descriptions: dict[str, str]) -> dict[str, str]:
    """`leaf1` for `MF0;leaf1:MQM9701/U1`. Switches that share a name go by their GUIDs."""

    def short(text: str) -> str:
        match = re.fullmatch(r"MF\d+;([^:]+):[^/]*(?:/(\w+))?/U\d+", text.strip())
        name = "-".join(filter(None, match.groups())) if match else text.strip()
        return "" if _FACTORY_NAME.match(name) else name

    names = {key: short(text) for key, text in descriptions.items()}
    uses = Counter(names.values())
    return {key: name if name and uses[name] == 1 else key for key, name in names.items()}


def _leaves(loads: Counter[str], links: set[tuple[str, str]]) -> set[str]:
    """The leaves: switches with adapters, except spines with a few, such as a subnet manager's."""
    near = neighbours(links)

    def is_spine(switch: str) -> bool:
        loaded = [loads[other] for other in near[switch] if other in loads]
        return sum(load > loads[switch] for load in loaded) >= max(2, len(loaded) / 2)

    return {switch for switch in loads if not is_spine(switch)}


def _hosts(
    adapters: dict[str, str], uplinks: dict[str, set[str]], reading: Reading
) -> dict[str, set[str]]:
    """The switches that each named host is cabled to."""
    attached: dict[str, set[str]] = defaultdict(set)
    unnamed = sorted(key for key, text in adapters.items() if _FACTORY_NAME.match(text))
    for key in sorted(adapters.keys() - set(unnamed)):
        host, *devices = adapters[key].split()
        attached[host] |= uplinks[key]
        for device in filter(_RDMA_DEVICE.fullmatch, devices):
            reading.adapters.setdefault(host, set()).add(device)
    if unnamed:
        models = listing(sorted({" ".join(adapters[key].split()) or "blank" for key in unnamed}))
        reading.warnings.append(
            f"{plural(len(unnamed), 'adapter')} with no host name ({models}) could not be placed; "
            f"run rdma-ndd on their hosts, or give ibnetdiscover --node-name-map: "
            f"{listing(unnamed, 3)}"
        )
    return attached


def _screen(attached: dict[str, set[str]], leaves: set[str], reading: Reading) -> None:
    """Take out the hosts that cannot be placed."""
    problems = defaultdict(list)
    for host, switches in list(attached.items()):
        attached[host] = switches & leaves
        if host.lower() in _DEFAULT_HOSTS:
            problems["a default host name could be any machine"].append(host)
        elif not attached[host]:
            problems[f"they hang on no {'leaf' if switches else 'switch'}"].append(host)
    for problem, hosts in problems.items():
        reading.report(f"Not placed, as {problem}", hosts)
        for host in hosts:
            del attached[host]


def _drop_idle_tiers(reading: Reading) -> None:
    """Remove top tiers that join nothing. A leaf with no host looks like one above the spines."""

    def domains(level: str) -> int:
        return len({labels[level] for labels in reading.hosts.values()})

    while len(reading.levels) > 2 and domains(reading.levels[0]) == domains(reading.levels[1]):
        for labels in reading.hosts.values():
            del labels[reading.levels[0]]
        reading.levels = reading.levels[1:]
