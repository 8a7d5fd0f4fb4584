# Two racks of four 8-GPU nodes, and one queue. Each of the other files asks for about a rack.
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata: {name: k1-n1, labels: {kubernetes.io/hostname: k1-n1, <<: &k1 {example.com/pool: kinds, example.com/rack: k1}}}
  status:
    allocatable: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "8"}
    conditions: [{type: Ready, status: "True"}]
- {<<: *node, metadata: {name: k1-n2, labels: {kubernetes.io/hostname: k1-n2, <<: *k1}}}
- {<<: *node, metadata: {name: k1-n3, labels: {kubernetes.io/hostname: k1-n3, <<: *k1}}}
- {<<: *node, metadata: {name: k1-n4, labels: {kubernetes.io/hostname: k1-n4, <<: *k1}}}
- {<<: *node, metadata: {name: k2-n1, labels: {kubernetes.io/hostname: k2-n1, <<: &k2 {example.com/pool: kinds, example.com/rack: k2}}}}
- {<<: *node, metadata: {name: k2-n2, labels: {kubernetes.io/hostname: k2-n2, <<: *k2}}}
- {<<: *node, metadata: {name: k2-n3, labels: {kubernetes.io/hostname: k2-n3, <<: *k2}}}
- {<<: *node, metadata: {name: k2-n4, labels: {kubernetes.io/hostname: k2-n4, <<: *k2}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: kinds}
spec:
  levels:
  - nodeLabel: example.com/rack
  - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: kinds}
spec:
  nodeLabels: {example.com/pool: kinds}
  topologyName: kinds
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: kinds}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu, cpu, memory]
    flavors:
    - name: kinds
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 64}
      - {name: cpu, nominalQuota: 1152}
      - {name: memory, nominalQuota: 7680Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: kinds, namespace: default}
spec: {clusterQueue: kinds}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: spare-capacity}
value: -100
