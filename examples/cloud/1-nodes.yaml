# Eight tainted 8-GPU nodes under two tier-2 switches, and one with no topology labels.
# `<<` copies the first node, so only what differs is spelt out.
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata:
    name: h100-1
    labels: &labels
      example.com/pool: h100
      topology.nebius.com/gpu-cluster-id: cluster-a
      topology.nebius.com/tier-2: spine-1
      topology.nebius.com/tier-1: leaf-1
      kubernetes.io/hostname: h100-1
  spec:
    taints:
    - {key: nvidia.com/gpu, value: "true", effect: NoSchedule}
  status:
    allocatable: {cpu: "128", memory: 1600Gi, pods: "110", nvidia.com/gpu: "8"}
    conditions:
    - {type: Ready, status: "True"}
- <<: *node
  metadata:
    name: h100-2
    labels:
      <<: *labels
      topology.nebius.com/tier-2: spine-1
      topology.nebius.com/tier-1: leaf-1
      kubernetes.io/hostname: h100-2
- <<: *node
  metadata:
    name: h100-3
    labels:
      <<: *labels
      topology.nebius.com/tier-2: spine-1
      topology.nebius.com/tier-1: leaf-2
      kubernetes.io/hostname: h100-3
- <<: *node
  metadata:
    name: h100-4
    labels:
      <<: *labels
      topology.nebius.com/tier-2: spine-1
      topology.nebius.com/tier-1: leaf-2
      kubernetes.io/hostname: h100-4
- <<: *node
  metadata:
    name: h100-5
    labels:
      <<: *labels
      topology.nebius.com/tier-2: spine-2
      topology.nebius.com/tier-1: leaf-3
      kubernetes.io/hostname: h100-5
- <<: *node
  metadata:
    name: h100-6
    labels:
      <<: *labels
      topology.nebius.com/tier-2: spine-2
      topology.nebius.com/tier-1: leaf-3
      kubernetes.io/hostname: h100-6
- <<: *node
  metadata:
    name: h100-7
    labels:
      <<: *labels
      topology.nebius.com/tier-2: spine-2
      topology.nebius.com/tier-1: leaf-4
      kubernetes.io/hostname: h100-7
- <<: *node
  metadata:
    name: h100-8
    labels:
      <<: *labels
      topology.nebius.com/tier-2: spine-2
      topology.nebius.com/tier-1: leaf-4
      kubernetes.io/hostname: h100-8
# No job is placed here, and `plan` names it in a warning.
- <<: *node
  metadata:
    name: h100-unlabelled
    labels: {example.com/pool: h100, kubernetes.io/hostname: h100-unlabelled}
