# Two teams share a hall of 24 NVL72 racks, 1,728 GPUs. Neither borrows from the other,
# so no quota rule lets one displace the other.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: big-hall}
spec:
  levels:
  - nodeLabel: example.com/block
  - nodeLabel: example.com/rack
  - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: big-hall}
spec:
  nodeLabels: {example.com/pool: big-hall}
  topologyName: big-hall
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: labs}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: big-hall
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 1216}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: flagship}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: big-hall
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 512}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: labs, namespace: default}
spec: {clusterQueue: labs}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: flagship, namespace: default}
spec: {clusterQueue: flagship}
---
# Defragmentation displaces only work of lower priority. The experiments have priority 0.
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: flagship}
value: 1000
