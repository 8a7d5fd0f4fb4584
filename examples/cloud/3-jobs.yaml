# Two nodes, required under one tier-2 switch: it runs inside one domain.
apiVersion: batch/v1
kind: Job
metadata:
  name: small-required
  labels:
    kueue.x-k8s.io/queue-name: h100
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: topology.nebius.com/tier-2
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources:
          requests: {cpu: "100", memory: 1000Gi}
          limits: {nvidia.com/gpu: 8}
---
# Five nodes, but a tier-2 domain has four: it waits, with that reason.
apiVersion: batch/v1
kind: Job
metadata:
  name: large-required
  labels:
    kueue.x-k8s.io/queue-name: h100
spec:
  completionMode: Indexed
  parallelism: 5
  completions: 5
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: topology.nebius.com/tier-2
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources:
          requests: {cpu: "100", memory: 1000Gi}
          limits: {nvidia.com/gpu: 8}
---
# The same Job, preferred: it starts one level up, across the GPU cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: large-preferred
  labels:
    kueue.x-k8s.io/queue-name: h100
spec:
  completionMode: Indexed
  parallelism: 5
  completions: 5
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-preferred-topology: topology.nebius.com/tier-2
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources:
          requests: {cpu: "100", memory: 1000Gi}
          limits: {nvidia.com/gpu: 8}
