"""Manifests for what confines a pod, to go with those of `closeknit.sandbox.objects`."""

from closeknit.model import HOSTNAME
from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU

POLICY = "scheduling.k8s.io/topology-policy"
DRA = "resource.k8s.io/v1"
GPUS, CHANNELS = "gpu.nvidia.com", "compute-domain-default-channel.nvidia.com"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def thing(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def hall(racks=2, nodes=2, gpus=4, quota=1000):
    """Racks of nodes, and the queue `q`."""
    made = objects.racks(range(1, racks + 1), nodes, gpus)
    return [*made, *objects.fabric(), *objects.queue("q", quota)]


def job(name, pods=1, gpus=1, *, spec=(), container=(), app=None, policy=None, **options):
    """`spec` and `container` add to its pod's. Its pods have the label `app`."""
    made = objects.job(name, pods, gpus=gpus, **{"queue": "q", **options})
    template = made["spec"]["template"]
    template["metadata"]["labels"] = {"app": app or name}
    template["spec"] |= dict(spec)
    template["spec"]["containers"][0] |= dict(container)
    made["metadata"]["annotations"] = {POLICY: policy} if policy else {}
    return made


def pod(name, node, app=None, *, spec=(), container=()):
    """A bound pod that is not queued."""
    template = job(name, gpus=0, spec=spec, container=container, app=app)["spec"]["template"]
    template["metadata"]["name"], template["spec"]["nodeName"] = name, node
    return {"apiVersion": "v1", "kind": "Pod", **template}


def term(app, key=HOSTNAME, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: list(terms)}}}


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def spread(*terms):
    usual = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [usual | each for each in terms]}


def port(number, protocol="TCP"):
    return {"ports": [{"containerPort": number, "hostPort": number, "protocol": protocol}]}


def volume(name, key, values, mode="ReadWriteMany"):
    """A bound claim, and its volume that only some nodes reach."""
    size = {"storage": "1Gi"}
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]
    disk = {
        "capacity": size,
        "accessModes": [mode],
        "local": {"path": "/mnt/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    asked = {"accessModes": [mode], "resources": {"requests": size}, "volumeName": name}
    claim = thing("v1", "PersistentVolumeClaim", name, spec=asked)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return [thing("v1", "PersistentVolume", name, spec=disk), claim]


def mounts(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


def topology_policy(name, weights, group="closeknit.dev"):
    levels = [{"labelKey": key, "weight": weight} for key, weight in weights.items()]
    return thing(f"{group}/v1alpha1", "TopologyPolicy", name, spec={"levels": levels})


def zones(node, free, policy="single-numa-node", resource=GPU, size=4):
    """A NodeResourceTopology with that much free in each zone."""
    whole = {"name": resource, "capacity": str(size), "allocatable": str(size)}
    parts = [
        {"name": f"node-{number}", "type": "Node", "resources": [whole | {"available": str(left)}]}
        for number, left in enumerate(free)
    ]
    attributes = [{"name": "topologyManagerPolicy", "value": policy}]
    version = "topology.node.k8s.io/v1alpha2"
    return thing(version, "NodeResourceTopology", node, attributes=attributes, zones=parts)


def device_classes():
    def of(name, driver):
        selectors = [{"cel": {"expression": f"device.driver == '{driver}'"}}]
        return thing(DRA, "DeviceClass", name, spec={"selectors": selectors})

    return [of(GPUS, GPUS), of(CHANNELS, "compute-domain.nvidia.com")]


def devices(node, count, kind="gpu", generation=1, slices=1):
    spec = {
        "driver": GPUS if kind == "gpu" else "compute-domain.nvidia.com",
        "nodeName": node,
        "pool": {"name": node, "generation": generation, "resourceSliceCount": slices},
        "devices": [{"name": f"{kind}-{number}"} for number in range(count)],
    }
    return thing(DRA, "ResourceSlice", f"{node}-{kind}-{generation}", spec=spec)


def claim_template(name, count=1, of=GPUS):
    requests = [{"name": "it", "exactly": {"deviceClassName": of, "count": count}}]
    spec = {"spec": {"devices": {"requests": requests}}}
    return thing(DRA, "ResourceClaimTemplate", name, spec=spec)


def claims(*templates):
    return {"resourceClaims": [{"name": t, "resourceClaimTemplateName": t} for t in templates]}
