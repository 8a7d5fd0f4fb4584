# Coscheduling's PodGroup, with a Job to make its pods. Without the label it needs no Kueue object.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: coscheduling
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  minMember: 4
  scheduleTimeoutSeconds: 120
---
apiVersion: batch/v1
kind: Job
metadata: {name: coscheduled}
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: coscheduling}
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
