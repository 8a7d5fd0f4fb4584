# The levels of the fabric, widest first. A rack is one NVLink domain.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: nvl72}
spec:
  levels:
  - nodeLabel: example.com/block
  - nodeLabel: example.com/rack
  - nodeLabel: kubernetes.io/hostname
---
# Which nodes that topology covers.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: nvl72}
spec:
  nodeLabels: {example.com/pool: nvl72}
  topologyName: nvl72
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: training}
spec:
  namespaceSelector: {}  # Every namespace. Left out, it admits none.
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: nvl72
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 288}
---
# What jobs name in their queue-name label.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: training, namespace: default}
spec: {clusterQueue: training}
