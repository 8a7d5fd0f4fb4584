apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: mixed}
spec:
  nodeLabels: {example.com/pool: mixed}
---
# GPUs that are claimed count as nvidia.com/gpu too.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: mixed}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: mixed
      resources: [{name: nvidia.com/gpu, nominalQuota: 24}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: mixed}
spec: {clusterQueue: mixed}
