# Kubernetes 1.36's own PodGroup. `plan` reads it; the sandbox's 1.34 cannot serve it.
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata: {name: native}
spec:
  schedulingPolicy:
    gang: {minCount: 4}
  schedulingConstraints:
    topology:
    - key: example.com/rack
---
apiVersion: batch/v1
kind: Job
metadata: {name: native-job}
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulingGroup: {podGroupName: native}
      restartPolicy: Never
      containers:
      - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
