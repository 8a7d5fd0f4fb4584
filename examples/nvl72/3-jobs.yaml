# Slices: every rack holds a multiple of 16 pods, so 128 GPUs are 16 + 16 nodes, never 18 + 14.
apiVersion: batch/v1
kind: Job
metadata:
  name: sliced
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 32
  completions: 32
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/block
        kueue.x-k8s.io/podset-slice-required-topology: example.com/rack
        kueue.x-k8s.io/podset-slice-size: "16"
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}
---
# Required: all ten pods in one rack, or none starts.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-rack
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 10
  completions: 10
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}
---
# Multi-layer slices: 24 pods to a block, and within it multiples of 8 to a rack.
apiVersion: batch/v1
kind: Job
metadata:
  name: layered
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 24
  completions: 24
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-slice-required-topology-constraints: |
          [{"topology": "example.com/block", "size": 24},
           {"topology": "example.com/rack", "size": 8}]
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}
---
# Six nodes are left, but no rack has three of them. This one waits, and says why.
apiVersion: batch/v1
kind: Job
metadata:
  name: insists
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}
---
# Preferred: the same size, but it settles for the next level up, two racks of one block.
apiVersion: batch/v1
kind: Job
metadata:
  name: settles
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-preferred-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}
