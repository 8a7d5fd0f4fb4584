# The labels that Nebius puts on GPU nodes, widest first.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: infiniband}
spec:
  levels:
  - nodeLabel: topology.nebius.com/gpu-cluster-id
  - nodeLabel: topology.nebius.com/tier-2
  - nodeLabel: topology.nebius.com/tier-1
  - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {example.com/pool: h100}
  topologyName: infiniband
  # Added to the pods of admitted jobs, so the jobs need none of their own.
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: h100}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, memory, nvidia.com/gpu]
    flavors:
    - name: h100
      resources:
      - {name: cpu, nominalQuota: 1024}
      - {name: memory, nominalQuota: 12800Gi}
      - {name: nvidia.com/gpu, nominalQuota: 64}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: h100, namespace: default}
spec: {clusterQueue: h100}
